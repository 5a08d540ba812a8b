//! Seccomp: the filter that sends calls to the monitor, and the filters that the monitor applies in the kernel's stead.

use cordon_abi::agent::UNTRACED_CALL;
use cordon_abi::lockstep::{OPEN_FOR_CHANGE, may_lead, open_flags};
use cordon_abi::{Args, COMMANDS, Memory, ROWS, Shape, Support, Traits, nr};
use cordon_sys::seccomp::Instruction;
use cordon_tracee::Register::{Rax, Rip};
use cordon_tracee::Signal;
use libc::*;

use super::calls::Verdict;
use super::step::{Next, Step};
use cordon_monitor::Result;
use cordon_sys::bpf::{self, X86_64, and, if_equal, load, ret, unless_equal};

/// Sends every call to the tracer, except, with the agent, the fast ones that come from its own instruction. In lockstep
/// those are only the ones that read.
pub fn program(agent: bool, leads: bool) -> Vec<Instruction> {
    let is_fast = |number: u32, shape: &Shape| if leads { may_lead(number, shape) } else { shape.is(Traits::FAST) };
    let (trace, allow) = (ret(SECCOMP_RET_TRACE), [ret(SECCOMP_RET_ALLOW)]);
    let mut program = cordon_monitor::seccomp::only_native_syscalls();
    if agent {
        program.extend(unless_equal(0, SECCOMP_RET_TRACE));
        program.push(load(8));
        program.extend(unless_equal(UNTRACED_CALL as u32 + 2, SECCOMP_RET_TRACE));
        program.push(load(0));
        // The agent reads the clock for most calls, so that comes first.
        let mut rows = Vec::from_iter(ROWS);
        rows.sort_by_key(|row| row.number != nr::clock_gettime);
        for row in rows {
            let own = COMMANDS.iter().filter(|it| it.call == row.number);
            let fast = own.filter(|it| it.support.is_ok_and(|shape| is_fast(row.number, &shape)));
            let commands: Vec<_> = fast.flat_map(|command| if_equal(command.code, &allow)).collect();
            match row.support {
                _ if leads && open_flags(row.number).is_some() => {
                    let index = open_flags(row.number).unwrap_or_default();
                    let change = [load(16 + 8 * index as u32), and(OPEN_FOR_CHANGE)];
                    program.extend(if_equal(row.number, &[&change[..], &if_equal(0, &allow), &[trace]].concat()));
                }
                Support::Recorded(shape) if is_fast(row.number, &shape) => program.extend(if_equal(row.number, &allow)),
                Support::ByCommand { arg, mask, .. } if !commands.is_empty() => {
                    let command = [load(16 + 8 * u32::from(arg)), and(mask)];
                    program.extend(if_equal(row.number, &[&command[..], &commands, &[trace]].concat()));
                }
                _ => {}
            }
        }
    }
    program.push(trace);
    program
}

impl Step<'_, '_> {
    pub fn apply_filters(&mut self, number: u32, args: &Args) -> Result<Verdict> {
        let after = self.stopped.registers[Rip];
        let verdict = self.task.filters.verdict(number, after, args);
        let signal = Signal::from_seccomp(verdict as u16, number, after, X86_64);
        Ok(match verdict & SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => Verdict::Go,
            SECCOMP_RET_ERRNO => Verdict::fail((verdict & SECCOMP_RET_DATA).min(4095) as i32),
            SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF => Verdict::fail(ENOSYS),
            action => {
                self.stopped.registers[Rax] = number.into();
                self.settle_here();
                self.log_registers();
                self.space.troupe.iter_mut().try_for_each(|troupe| troupe.skip_call(number.into()))?;
                if action == SECCOMP_RET_TRAP && self.task.signal_mask & cordon_tracee::signal_bit(SIGSYS) == 0 {
                    self.task.defer(signal);
                } else {
                    self.condemn(signal)?;
                }
                Verdict::Later(Next::Proceed)
            }
        })
    }

    /// Does the work of `seccomp`, given a mode as `prctl` numbers them.
    pub fn install_filter(&mut self, mode: u32, flags: u64, at: u64) -> Verdict {
        let harmless = SECCOMP_FILTER_FLAG_LOG | SECCOMP_FILTER_FLAG_SPEC_ALLOW | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
        let memory = &self.space.memory;
        let program = match mode {
            SECCOMP_MODE_STRICT if flags == 0 && at == 0 => {
                let allowed = [nr::read, nr::write, nr::exit, nr::rt_sigreturn];
                let allowed = allowed.into_iter().flat_map(|number| if_equal(number, &[ret(SECCOMP_RET_ALLOW)]));
                [load(0)].into_iter().chain(allowed).chain([ret(SECCOMP_RET_KILL_PROCESS)]).collect()
            }
            SECCOMP_MODE_FILTER if flags & !(harmless | SECCOMP_FILTER_FLAG_TSYNC) == 0 => {
                let Some(start) = memory.word(at.wrapping_add(8)) else { return Verdict::fail(EFAULT) };
                bpf::from_bytes(&memory.bytes(start, 8 * memory.number(at, 2)))
            }
            _ => return Verdict::fail(EINVAL),
        };
        if program.is_empty() || program.len() > BPF_MAXINSNS as usize {
            return Verdict::fail(EINVAL);
        }
        if !self.task.filters.add(program) {
            return Verdict::fail(ENOMEM);
        }
        self.task.uses_agent = false;
        let threads = self.run.tasks.values_mut().filter(|other| other.process == self.task.process);
        for thread in threads.filter(|_| flags & SECCOMP_FILTER_FLAG_TSYNC != 0) {
            (thread.filters, thread.uses_agent) = (self.task.filters.clone(), false);
        }
        Verdict::Answer(0)
    }
}

#[cfg(test)]
mod tests {
    use cordon_abi::{Class, command};

    use super::*;
    use crate::filters::Filters;

    #[test]
    fn a_leader_has_no_effect_unseen() {
        let filters = Filters::new(program(true, true));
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
    fn only_the_agents_instruction_makes_fast_calls_unseen() {
        let (with_agent, strict) = (Filters::new(program(true, false)), Filters::new(program(false, false)));
        for row in ROWS {
            let codes = COMMANDS.iter().filter(|it| it.call == row.number).map(|it| u64::from(it.code));
            for args in codes.chain([0xdead]).map(|code| [code; 6]) {
                let shape = row.shape(&args).ok().filter(|shape| shape.is(Traits::FAST));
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
