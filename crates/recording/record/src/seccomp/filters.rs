//! The filters that the recorder applies to a task itself: the box's, and any that the program installs.
//!
//! In the kernel they would refuse a syscall before the tracer heard of it, and the log would miss it.

use std::rc::Rc;

use cordon_abi::Args;
use cordon_sys::bpf::{SeccompData, X86_64, evaluate};
use cordon_sys::seccomp::Instruction;
use libc::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS};

/// The kernel's limit on the instructions of all of a task's filters, each of which counts for four more than it has.
const MOST_INSTRUCTIONS: usize = 1 << 15;

/// The oldest, which is the box's, comes first.
#[derive(Clone, Debug)]
pub struct Filters(Vec<Rc<[Instruction]>>);

impl Filters {
    pub fn new(of_box: Vec<Instruction>) -> Self {
        Self(vec![of_box.into()])
    }

    pub fn has_programs_own(&self) -> bool {
        self.0.len() > 1
    }

    /// Returns false, and adds nothing, if there would be too many instructions.
    pub fn add(&mut self, program: Vec<Instruction>) -> bool {
        let fits = self.0.iter().map(|it| it.len() + 4).sum::<usize>() + program.len() <= MOST_INSTRUCTIONS;
        if fits {
            self.0.push(program.into());
        }
        fits
    }

    /// The strictest verdict, as a `SECCOMP_RET_` value, and of equals the newest filter's. An invalid filter kills.
    pub fn verdict(&self, number: u32, ip: u64, args: &Args) -> u32 {
        let data = SeccompData::new(X86_64, number, ip, args);
        let verdicts = self.0.iter().rev().map(|program| evaluate(program, &data).unwrap_or(SECCOMP_RET_KILL_PROCESS));
        verdicts.min_by_key(|verdict| (verdict & SECCOMP_RET_ACTION_FULL) as i32).unwrap_or(SECCOMP_RET_ALLOW)
    }
}
