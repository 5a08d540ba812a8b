//! Seccomp filters.

use cordon_sys::bpf::*;
use cordon_sys::seccomp::Instruction;
use libc::*;
use std::rc::Rc;

/// The filters that the recorder applies to a task itself, oldest first: the box's, and any that the program installs.
///
/// In the kernel they would refuse a call before the tracer heard of it, and the log would miss it.
#[derive(Clone, Debug)]
pub struct Filters(Vec<Rc<[Instruction]>>);

impl Filters {
    pub fn new(wall: Vec<Instruction>) -> Self {
        Self(vec![wall.into()])
    }

    pub fn has_programs_own(&self) -> bool {
        self.0.len() > 1
    }

    /// Returns false if there are too many, by the kernel's own limit.
    pub fn add(&mut self, program: Vec<Instruction>) -> bool {
        let fits = self.0.iter().map(|it| it.len() + 4).sum::<usize>() + program.len() <= 1 << 15;
        self.0.extend(fits.then(|| program.into()));
        fits
    }

    /// The strictest verdict, as a `SECCOMP_RET_` value; of equals, the newest filter's.
    pub fn verdict(&self, number: u32, after: u64, args: &[u64; 6]) -> u32 {
        let data = SeccompData::new(X86_64, number, after, args);
        let verdicts = self.0.iter().rev().map(|program| evaluate(program, &data).unwrap_or(SECCOMP_RET_KILL_PROCESS));
        verdicts.min_by_key(|verdict| (verdict & SECCOMP_RET_ACTION_FULL) as i32).unwrap_or(SECCOMP_RET_ALLOW)
    }
}
