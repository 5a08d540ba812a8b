//! Random numbers from the kernel.

use cordon_tracee::Doing;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::Result;

pub fn random_word() -> Result<u64> {
    let mut value = [0; 8];
    getrandom(&mut value, GetRandomFlags::empty()).doing("draw a random number")?;
    Ok(u64::from_le_bytes(value))
}
