//! Compiling rules about system calls to a seccomp program.
//!
//! seccompiler can neither notify nor serve two architectures in one filter, and a box needs both.

use cordon_sys::seccomp::Instruction;
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};

const X86_64: u32 = 0xc000_003e;
const I386: u32 = 0x4000_0003;

/// The last call that was weighed for the wall. Later ones, and all of x32, get the answer of an older kernel.
const NEWEST_CALL: u32 = 469;

/// Offsets into `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// A test of the low 32 bits of an argument, which are all that the kernel reads of an `int`.
#[derive(Clone, Copy, Debug)]
pub enum Test {
    AnyBit(u32, i32),
    NoBit(u32, i32),
    OneOf(u32, &'static [i32]),
    NoneOf(u32, &'static [i32]),
}

impl Test {
    pub(crate) fn holds(self, args: &[u64; 6]) -> bool {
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

/// A call gets `action` if all the `tests` hold, and is allowed otherwise. Only a call's first rule counts.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub number: i64,
    pub tests: &'static [Test],
    pub action: Action,
}

pub(super) fn compile(native: &[Rule], i386: &[Rule]) -> Vec<Instruction> {
    compile_for(&[(X86_64, native), (I386, i386)])
}

/// A 32-bit call kills the process.
pub(super) fn compile_native(rules: &[Rule]) -> Vec<Instruction> {
    compile_for(&[(X86_64, rules)])
}

fn compile_for(architectures: &[(u32, &[Rule])]) -> Vec<Instruction> {
    let mut program = vec![load(ARCHITECTURE)];
    for &(architecture, rules) in architectures {
        let mut body = vec![load(NUMBER), jump(BPF_JGT, NEWEST_CALL, 0, 1), finish(Action::Fail(libc::ENOSYS))];
        let mut rules = rules.to_vec();
        rules.sort_by_key(|rule| rule.number);
        rules.dedup_by_key(|rule| rule.number);
        body.extend(search(&rules));
        program.extend([jump(BPF_JEQ, architecture, 1, 0), jump(BPF_JA, body.len() as u32, 0, 0)]);
        program.extend(body);
    }
    program.push(ret(libc::SECCOMP_RET_KILL_PROCESS));
    program
}

/// A binary search of sorted rules. As it installs a filter, the kernel runs it for every call's number.
fn search(rules: &[Rule]) -> Vec<Instruction> {
    const FEW: usize = 8;
    if rules.len() <= FEW {
        return rules.iter().flat_map(compile_rule).chain([ret(libc::SECCOMP_RET_ALLOW)]).collect();
    }
    let (lower, upper) = rules.split_at(rules.len() / 2);
    let below = search(lower);
    let choice = vec![jump(BPF_JGE, upper[0].number as u32, 0, 1), jump(BPF_JA, below.len() as u32, 0, 0)];
    [choice, below, search(upper)].concat()
}

/// Built back to front, so that each jump knows how far it has to go.
fn compile_rule(rule: &Rule) -> Vec<Instruction> {
    let mut code = Vec::from_iter((!rule.tests.is_empty()).then(|| ret(libc::SECCOMP_RET_ALLOW)));
    code.push(finish(rule.action));
    for test in rule.tests.iter().rev() {
        let (argument, operation, values, holds_on_match) = match test {
            Test::AnyBit(argument, mask) => (argument, BPF_JSET, std::slice::from_ref(mask), true),
            Test::NoBit(argument, mask) => (argument, BPF_JSET, std::slice::from_ref(mask), false),
            Test::OneOf(argument, values) => (argument, BPF_JEQ, *values, true),
            Test::NoneOf(argument, values) => (argument, BPF_JEQ, *values, false),
        };
        for (later, &value) in values.iter().enumerate() {
            let (to_next_test, to_allow) = (later, code.len() - 1);
            let on_match = if holds_on_match { to_next_test } else { to_allow };
            let otherwise = if holds_on_match && later == 0 { to_allow } else { 0 };
            code.push(jump(operation, value as u32, on_match, otherwise));
        }
        code.push(load(ARGUMENTS + 8 * argument));
    }
    code.push(jump(BPF_JEQ, rule.number as u32, 0, code.len()));
    code.reverse();
    code
}

fn load(offset: u32) -> Instruction {
    Instruction { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(operation: u32, k: u32, if_true: usize, if_false: usize) -> Instruction {
    let short = |distance: usize| distance.try_into().expect("a rule is a few instructions long");
    Instruction { code: (BPF_JMP | operation) as u16, jt: short(if_true), jf: short(if_false), k }
}

fn finish(action: Action) -> Instruction {
    ret(match action {
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Action::Trace => libc::SECCOMP_RET_TRACE,
    })
}

fn ret(k: u32) -> Instruction {
    Instruction { code: BPF_RET as u16, jt: 0, jf: 0, k }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::{Needs, traps};

    fn run(program: &[Instruction], architecture: u32, number: u32, args: &[u64; 6]) -> u32 {
        let (mut next, mut value) = (0, 0);
        loop {
            let Instruction { code, jt, jf, k } = program[next];
            let branch = |holds| usize::from(if holds { jt } else { jf });
            next += 1;
            match (u32::from(code), k) {
                (BPF_RET, _) => return k,
                (BPF_ABS, NUMBER) => value = number,
                (BPF_ABS, ARCHITECTURE) => value = architecture,
                (BPF_ABS, _) => value = args[(k - ARGUMENTS) as usize / 8] as u32,
                (code, _) => {
                    next += match code ^ BPF_JMP {
                        BPF_JA => k as usize,
                        BPF_JEQ => branch(value == k),
                        BPF_JGE => branch(value >= k),
                        BPF_JGT => branch(value > k),
                        BPF_JSET => branch(value & k != 0),
                        _ => panic!("unknown instruction {code:#x}"),
                    }
                }
            }
        }
    }

    #[test]
    fn every_call_gets_the_verdict_of_its_first_rule() {
        let (mut native, i386) = super::super::wall::rules(true);
        native.extend(traps(Needs::Root).0);
        native.push(Rule { number: libc::SYS_mount, tests: &[], action: Action::Trace });
        let program = compile(&native, &i386);
        for (architecture, rules) in [(X86_64, native), (I386, i386)] {
            for args in [0, 1, 2, libc::TIOCSTI, libc::CLONE_NEWUSER as u64, u64::MAX].map(|value| [value; 6]) {
                for number in 0..=NEWEST_CALL {
                    let rule = rules.iter().find(|rule| rule.number == i64::from(number));
                    let rule = rule.filter(|rule| rule.tests.iter().all(|test| test.holds(&args)));
                    let expected = rule.map_or(libc::SECCOMP_RET_ALLOW, |rule| finish(rule.action).k);
                    assert_eq!(run(&program, architecture, number, &args), expected, "call {number}, {args:?}");
                }
            }
        }
    }
}
