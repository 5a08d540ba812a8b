//! Starting a machine's threads, which all end with it and are never joined.

use cordon_base::{Context, Result};

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop).cannot("start a thread")
}
