//! Compiling rules about syscalls to a seccomp filter.
//!
//! seccompiler can neither notify nor serve two architectures in one filter, and a box needs both.

use std::os::fd::OwnedFd;

use cordon_base::{Diagnostic, Result};
use cordon_sys::bpf::{self, ARCHITECTURE, I386, NUMBER, X86_64, jump, load, ret, skip};
use cordon_sys::seccomp::{self, Instruction};
use libc::{BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JSET};
use serde::{Deserialize, Serialize};

/// The last call that was weighed for the denylist. Later ones, and all of x32, get the answer of an older kernel.
const NEWEST_CALL: u32 = 469;

/// A test of the low 32 bits of an argument, which are all that the kernel reads of an `int`.
#[derive(Clone, Copy, Debug)]
pub enum Test {
    AnyBit(u32, i32),
    NoBit(u32, i32),
    OneOf(u32, &'static [i32]),
    NoneOf(u32, &'static [i32]),
}

impl Test {
    pub fn holds(self, args: &[u64; 6]) -> bool {
        let int = |index: u32| args[index as usize] as i32;
        match self {
            Self::AnyBit(index, mask) => int(index) & mask != 0,
            Self::NoBit(index, mask) => int(index) & mask == 0,
            Self::OneOf(index, values) => values.contains(&int(index)),
            Self::NoneOf(index, values) => !values.contains(&int(index)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// With 0, the call is skipped and seems to succeed.
    Fail(i32),
    Notify,
    Trace,
}

/// A call gets the `action` of its first rule whose `tests` all hold. With none, it is allowed.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub number: i64,
    pub tests: &'static [Test],
    pub action: Action,
}

/// The rules for x86-64 and for i386.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub native: Vec<Rule>,
    pub i386: Vec<Rule>,
}

impl Rules {
    /// Adds `later` rules, which count only where no earlier one holds.
    pub fn extend(&mut self, later: Self) {
        self.native.extend(later.native);
        self.i386.extend(later.i386);
    }
}

/// A compiled filter, which can be sent to the process that is to install it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Filter(Vec<u8>);

impl Filter {
    pub fn new(rules: &Rules) -> Self {
        Self(bpf::to_bytes(&compile_for(&[(X86_64, &rules.native), (I386, &rules.i386)])))
    }

    /// Under this filter, a 32-bit call kills the process.
    pub(crate) fn native_only(rules: &[Rule]) -> Self {
        Self(bpf::to_bytes(&compile_for(&[(X86_64, rules)])))
    }

    pub fn instructions(&self) -> Vec<Instruction> {
        bpf::from_bytes(&self.0)
    }

    /// Puts this thread and all its descendants under the filter. It must have given up gaining privilege.
    pub fn install(&self) -> Result<()> {
        seccomp::install(&self.instructions()).map_err(refusal)
    }

    /// As [`Self::install`], for a filter with [`Action::Notify`]. Returns the descriptor that is notified.
    pub fn install_with_notifier(&self) -> Result<OwnedFd> {
        seccomp::install_with_notifier(&self.instructions()).map_err(refusal)
    }
}

fn refusal(error: std::io::Error) -> Diagnostic {
    Diagnostic::new(
        format_args!("cannot install a seccomp filter: {error}"),
        "cordon needs Linux 6.1 or later with CONFIG_SECCOMP_FILTER, and no other seccomp notifier above it",
    )
}

fn compile_for(architectures: &[(u32, &[Rule])]) -> Vec<Instruction> {
    let mut program = vec![load(ARCHITECTURE)];
    for &(architecture, rules) in architectures {
        let mut body = vec![load(NUMBER), jump(BPF_JGT, NEWEST_CALL, 0, 1), finish(Action::Fail(libc::ENOSYS))];
        let mut rules = rules.to_vec();
        rules.sort_by_key(|rule| rule.number);
        body.extend(search(&rules));
        program.extend([jump(BPF_JEQ, architecture, 1, 0), skip(body.len())]);
        program.extend(body);
    }
    program.push(ret(libc::SECCOMP_RET_KILL_PROCESS));
    program
}

/// A binary search of sorted rules. As it installs a filter, the kernel runs it for every call's number.
fn search(rules: &[Rule]) -> Vec<Instruction> {
    const FEW: usize = 8;
    // A call's rules stay together.
    let middle = rules.partition_point(|rule| rule.number < rules[rules.len() / 2].number);
    if rules.len() <= FEW || middle == 0 {
        return rules.iter().flat_map(compile_rule).chain([ret(libc::SECCOMP_RET_ALLOW)]).collect();
    }
    let (lower, upper) = rules.split_at(middle);
    let below = search(lower);
    let choice = vec![jump(BPF_JGE, upper[0].number as u32, 0, 1), skip(below.len())];
    [choice, below, search(upper)].concat()
}

/// Built back to front, so that each jump knows how far it has to go.
fn compile_rule(rule: &Rule) -> Vec<Instruction> {
    let mut code = Vec::from_iter((!rule.tests.is_empty()).then(|| load(NUMBER)));
    code.push(finish(rule.action));
    for test in rule.tests.iter().rev() {
        let (argument, operation, values, holds_on_match) = match test {
            Test::AnyBit(argument, mask) => (argument, BPF_JSET, std::slice::from_ref(mask), true),
            Test::NoBit(argument, mask) => (argument, BPF_JSET, std::slice::from_ref(mask), false),
            Test::OneOf(argument, values) => (argument, BPF_JEQ, *values, true),
            Test::NoneOf(argument, values) => (argument, BPF_JEQ, *values, false),
        };
        for (later, &value) in values.iter().enumerate() {
            let (to_next_test, to_next_rule) = (later, code.len() - 1);
            let on_match = if holds_on_match { to_next_test } else { to_next_rule };
            let otherwise = if holds_on_match && later == 0 { to_next_rule } else { 0 };
            code.push(jump(operation, value as u32, on_match, otherwise));
        }
        code.push(load(bpf::argument(*argument)));
    }
    code.push(jump(BPF_JEQ, rule.number as u32, 0, code.len()));
    code.reverse();
    code
}

fn finish(action: Action) -> Instruction {
    ret(match action {
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Action::Trace => libc::SECCOMP_RET_TRACE,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::denylist;

    #[test]
    fn every_call_gets_the_verdict_of_its_first_rule_that_holds() {
        let Rules { mut native, i386 } = denylist::rules(true, false);
        let tests = &[Test::AnyBit(2, 3), Test::NoBit(2, libc::O_EXCL)];
        native.push(Rule { number: libc::SYS_openat, tests, action: Action::Notify });
        native.push(Rule { number: libc::SYS_mount, tests: &[], action: Action::Trace });
        let program = compile_for(&[(X86_64, &native), (I386, &i386)]);
        for (architecture, rules) in [(X86_64, native), (I386, i386)] {
            let alike = [0, 1, 2, libc::TIOCSTI, libc::CLONE_NEWUSER as u64, u64::MAX].map(|value| [value; 6]);
            for args in alike.into_iter().chain([[libc::AF_NETLINK as u64, 0, libc::NETLINK_AUDIT as u64, 0, 0, 0]]) {
                for number in 0..=NEWEST_CALL {
                    let rule = rules.iter().find(|rule| {
                        rule.number == i64::from(number) && rule.tests.iter().all(|test| test.holds(&args))
                    });
                    let expected = rule.map_or(libc::SECCOMP_RET_ALLOW, |rule| finish(rule.action).k);
                    let verdict = bpf::evaluate(&program, &bpf::SeccompData::new(architecture, number, 0, &args));
                    assert_eq!(verdict, Some(expected), "call {number}, {args:?}");
                }
            }
        }
    }
}
