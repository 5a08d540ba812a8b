//! The seccomp filter that the recorded tasks really run under.

use cordon_abi::agent::{MAKES_NEW, UNTRACED_CALL};
use cordon_abi::lockstep::{OPEN_FOR_CHANGE, may_lead, open_flags};
use cordon_abi::{COMMANDS, ROWS, Row, Shape, Support, Traits, nr};
use cordon_monitor::seccomp::{only_native_syscalls, unless_from};
use cordon_sys::bpf::{and, argument, if_equal, load, ret, unless_equal};
use cordon_sys::seccomp::Instruction;
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF};

/// Sends every syscall to the tracer, except the fast ones that come from the agent's own instruction. Of those, the
/// ones that make a file or set its mode go to the listener. The leader of variants has only the ones that read.
pub fn build(has_agent: bool, is_leader: bool) -> Vec<Instruction> {
    let mut program = only_native_syscalls(SECCOMP_RET_TRACE);
    if has_agent {
        program.extend(unless_from(UNTRACED_CALL, SECCOMP_RET_TRACE));
        // The agent reads the clock for most syscalls, so that comes first.
        let mut rows = Vec::from_iter(ROWS);
        rows.sort_by_key(|row| row.number != nr::clock_gettime);
        for row in rows {
            if let Some(rule) = rule_for(row, is_leader) {
                program.extend(if_equal(row.number, &rule));
            }
        }
    }
    program.push(ret(SECCOMP_RET_TRACE));
    program
}

/// The code that gives the verdict on one of the agent's syscalls, if that is ever to allow it.
fn rule_for(row: &Row, is_leader: bool) -> Option<Vec<Instruction>> {
    let is_fast = |shape: &Shape| if is_leader { may_lead(row.number, shape) } else { shape.is(Traits::FAST) };
    let (allow, trace) = ([ret(SECCOMP_RET_ALLOW)], [ret(SECCOMP_RET_TRACE)]);
    let notify = if is_leader { trace } else { [ret(SECCOMP_RET_USER_NOTIF)] };
    if let Some(index) = open_flags(row.number) {
        let if_flags = |mask, value, verdict: &[Instruction]| {
            [&[load(argument(index as u32)), and(mask)][..], &if_equal(value, verdict)].concat()
        };
        return Some(
            [&if_flags(OPEN_FOR_CHANGE, 0, &allow)[..], &if_flags(MAKES_NEW, MAKES_NEW, &notify), &trace].concat(),
        );
    }
    match row.support {
        _ if matches!(row.number, nr::fchmod | nr::fsetxattr) => Some(notify.to_vec()),
        // Both halves of the name's address must be zero.
        Support::Recorded(shape) if is_fast(&shape) && row.number == nr::utimensat => {
            let is_null = |half| [&[load(argument(1) + half)][..], &unless_equal(0, SECCOMP_RET_TRACE)].concat();
            Some([&is_null(0)[..], &is_null(4), &allow].concat())
        }
        Support::Recorded(shape) if is_fast(&shape) => Some(allow.to_vec()),
        Support::ByCommand { arg, mask, .. } => {
            let fast = COMMANDS.iter().filter(|it| it.call == row.number && it.support.is_ok_and(|it| is_fast(&it)));
            let commands = Vec::from_iter(fast.flat_map(|command| if_equal(command.code, &allow)));
            (!commands.is_empty()).then(|| [&[load(argument(arg.into())), and(mask)][..], &commands, &trace].concat())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use cordon_abi::{Args, Class, command};
    use libc::{O_CREAT, O_EXCL, O_RDWR, O_TRUNC, O_WRONLY};

    use super::*;
    use crate::seccomp::filters::Filters;

    #[test]
    fn a_leader_has_no_effect_unseen() {
        let filters = Filters::new(build(true, true));
        let is_unseen = |number, args: &Args| filters.verdict(number, UNTRACED_CALL + 2, args) == SECCOMP_RET_ALLOW;
        let mut effects = Vec::new();
        for row in ROWS {
            let codes = COMMANDS.iter().filter(|it| it.call == row.number).map(|it| u64::from(it.code));
            let unseen = codes.chain([0]).map(|code| [code; 6]).filter(|args| is_unseen(row.number, args));
            effects.extend(unseen.filter(|args| row.shape(args).unwrap().class != Class::Input).map(|_| row.name));
        }
        assert_eq!(effects, ["open", "close", "lseek", "openat"]);
        for flag in [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC] {
            assert!(!is_unseen(nr::open, &[flag as u64; 6]) && !is_unseen(nr::openat, &[flag as u64; 6]));
        }
    }

    #[test]
    fn the_listener_hears_only_of_opens_that_can_change_no_old_file() {
        let verdict = |is_leader, flags: i32| {
            Filters::new(build(true, is_leader)).verdict(nr::openat, UNTRACED_CALL + 2, &[flags as u64; 6])
        };
        assert_eq!(verdict(false, O_WRONLY | O_CREAT | O_EXCL), SECCOMP_RET_USER_NOTIF);
        assert_eq!(verdict(true, O_WRONLY | O_CREAT | O_EXCL), SECCOMP_RET_TRACE);
        for flags in [O_WRONLY | O_CREAT | O_TRUNC, O_WRONLY | O_EXCL] {
            assert_eq!(verdict(false, flags), SECCOMP_RET_TRACE);
        }
    }

    #[test]
    fn only_the_agents_instruction_makes_fast_calls_unseen() {
        let (with_agent, strict) = (Filters::new(build(true, false)), Filters::new(build(false, false)));
        for row in ROWS {
            let codes = COMMANDS.iter().filter(|it| it.call == row.number).map(|it| u64::from(it.code));
            for args in codes.chain([0, 0xdead, 1 << 32]).map(|code| [code; 6]) {
                let shape = row.shape(&args).ok().filter(|shape| shape.is(Traits::FAST));
                let shape = shape.filter(|_| !cordon_abi::agent::changes_file(row.number, &args));
                let unseen = with_agent.verdict(row.number, UNTRACED_CALL + 2, &args) == SECCOMP_RET_ALLOW;
                assert_eq!(unseen, shape.is_some(), "{}", row.name);
                assert!(shape.is_none_or(|it| matches!(it.class, Class::Input | Class::Effect)), "{}", row.name);
                assert_eq!(with_agent.verdict(row.number, UNTRACED_CALL + 2 + (1 << 32), &args), SECCOMP_RET_TRACE);
                assert_eq!(strict.verdict(row.number, UNTRACED_CALL + 2, &args), SECCOMP_RET_TRACE);
            }
        }
        let push_key = [0, command::ioctl::TIOCSTI.into(), 0, 0, 0, 0];
        assert_eq!(with_agent.verdict(nr::ioctl, UNTRACED_CALL + 2, &push_key), SECCOMP_RET_TRACE);
    }
}
