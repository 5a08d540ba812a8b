//! The time limits that the kernel starts again when a syscall is repeated.

use std::time::Duration;

use cordon_abi::{Memory as _, Role, errno, nr};
use cordon_monitor::Result;
use cordon_tracee::Doing;
use libc::{EAGAIN, EINPROGRESS};
use rustix::net::AddressFamily;
use rustix::net::sockopt::{Timeout, socket_domain, socket_timeout};

use super::state::Limit;
use crate::current::Current;
use crate::syscall::Syscall;

/// Finds the syscall's limit, if it has one and that is not known yet.
pub fn learn(current: &Current, syscall: &mut Syscall) -> Result<()> {
    if syscall.wait.limit.is_none()
        && let Some((length, failure)) = find(current, syscall)?
    {
        let length = u64::try_from(length.as_micros()).unwrap_or(u64::MAX);
        let deadline = syscall.waits_since().saturating_add(length).saturating_add(1);
        syscall.wait.limit = Some(Limit { deadline, result: errno::result(failure) });
    }
    Ok(())
}

/// How long the syscall may wait, and its errno after that.
fn find(current: &Current, Syscall { number, args, shape, .. }: &Syscall) -> Result<Option<(Duration, i32)>> {
    let given = |address: u64, failure| {
        let [seconds, nanoseconds] = [0, 8].map(|offset| current.space.memory.number(address.wrapping_add(offset), 8));
        (address != 0)
            .then(|| (Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds)), failure))
    };
    let ends = match *number {
        nr::epoll_pwait2 => return Ok(given(args[3], 0)),
        nr::semtimedop => return Ok(given(args[3], EAGAIN)),
        nr::rt_sigtimedwait => return Ok(given(args[2], EAGAIN)),
        nr::connect => [Some(args[0]), None],
        nr::accept | nr::accept4 => [None, Some(args[0])],
        _ => [Role::Sink, Role::Source].map(|role| shape.arg(role, args)),
    };
    for (fd, way) in ends.into_iter().zip([Timeout::Send, Timeout::Recv]).filter_map(|(fd, way)| Some((fd?, way))) {
        let Some(file) = current.task.pidfd.descriptor(fd as u32)? else { continue };
        let Some(socket) = file.as_socket() else { continue };
        let goes_on = *number == nr::connect && socket_domain(socket).doing("look at a socket")? != AddressFamily::UNIX;
        let length = socket_timeout(socket, way).doing("look at a socket")?;
        return Ok(length.map(|length| (length, if goes_on { EINPROGRESS } else { EAGAIN })));
    }
    Ok(None)
}
