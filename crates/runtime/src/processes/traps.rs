//! The syscalls that stop for the guard's own tracer.

use cordon_confine::seccomp::Test::{AnyBit, NoBit, OneOf};
use cordon_confine::seccomp::{Action, Rule, Rules, Test};

const fn rule(number: i64, tests: &'static [Test], action: Action) -> Rule {
    Rule { number, tests, action }
}

const UNTRACED: &[Test] = &[AnyBit(0, libc::CLONE_UNTRACED)];
/// A notifier outranks a tracer, and could let through what that must see. The box's own leaves room for no other, but
/// not every box has one.
const NOTIFIES: &[Test] = &[AnyBit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)];
const READ_ONLY: &[Test] = &[OneOf(2, &[libc::PROT_READ])];
const KILLS: &[Test] = &[OneOf(1, &[libc::SIGKILL])];
const KILLS_THREAD: &[Test] = &[OneOf(2, &[libc::SIGKILL])];

/// What [`cordon_guard::trace`] must see, and what would get a process out of its sight.
pub fn for_guard() -> Rules {
    Rules {
        native: vec![
            rule(libc::SYS_execve, &[], Action::Trace),
            rule(libc::SYS_execveat, &[], Action::Trace),
            rule(libc::SYS_mprotect, READ_ONLY, Action::Trace),
            rule(libc::SYS_mmap, &[AnyBit(3, libc::MAP_DENYWRITE), NoBit(3, libc::MAP_FIXED)], Action::Trace),
            rule(libc::SYS_clone, UNTRACED, Action::Trace),
            rule(libc::SYS_seccomp, NOTIFIES, Action::Fail(libc::EBUSY)),
            rule(libc::SYS_ptrace, &[], Action::Trace),
            rule(libc::SYS_wait4, &[AnyBit(2, libc::__WALL)], Action::Trace),
            rule(libc::SYS_prctl, &[OneOf(0, &[libc::PR_SET_DUMPABLE, libc::PR_GET_DUMPABLE])], Action::Trace),
            rule(libc::SYS_kill, KILLS, Action::Trace),
            rule(libc::SYS_tkill, KILLS, Action::Trace),
            rule(libc::SYS_rt_sigqueueinfo, KILLS, Action::Trace),
            rule(libc::SYS_pidfd_send_signal, KILLS, Action::Trace),
            rule(libc::SYS_tgkill, KILLS_THREAD, Action::Trace),
            rule(libc::SYS_rt_tgsigqueueinfo, KILLS_THREAD, Action::Trace),
        ],
        // execve, execveat, clone, seccomp and prctl.
        i386: vec![
            rule(11, &[], Action::Trace),
            rule(358, &[], Action::Trace),
            rule(120, UNTRACED, Action::Fail(libc::EINVAL)),
            rule(354, NOTIFIES, Action::Fail(libc::EBUSY)),
            rule(172, &[OneOf(0, &[libc::PR_SET_DUMPABLE]), OneOf(1, &[0])], Action::Fail(0)),
        ],
    }
}
