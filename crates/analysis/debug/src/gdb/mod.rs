//! gdb's remote protocol, on top of a [`Session`].

mod files;
mod launch;
mod listener;
mod registers;
mod session;
mod socket;
mod target;

use std::os::fd::OwnedFd;

use gdbstub::common::Signal;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::stub::{GdbStub, GdbStubError, MultiThreadStopReason};

pub use self::launch::launch;
pub use self::listener::Listener;
pub use self::session::Session;
use self::socket::Socket;
use self::target::Debuggee;
use crate::{Error, Result};

/// Files cross in packets, so small ones would be slow.
const PACKET_BYTES: usize = 1 << 16;

/// Serves the gdb at the other end of `socket` until it leaves.
pub fn serve(mut session: Session, socket: OwnedFd) -> Result<()> {
    let socket = Socket::new(socket);
    session.timeline.should_stop = Box::new(socket.interrupt_check());
    let debuggee = &mut Debuggee::new(session);
    let stub =
        GdbStub::builder(socket).packet_buffer_size(PACKET_BYTES).build().map_err(|it| Error::Gdb(it.to_string()))?;
    let mut state = stub.run_state_machine(debuggee);
    loop {
        state = match state.map_err(explain)? {
            GdbStubStateMachine::Idle(mut gdb) => match gdb.borrow_conn().next_byte() {
                Some(byte) => gdb.incoming_data(debuggee, byte),
                None => return Ok(()),
            },
            GdbStubStateMachine::Running(gdb) => {
                let reason = debuggee.go()?;
                gdb.report_stop(debuggee, reason)
            }
            // It either has ended a move already, or came between two and is to end the next.
            GdbStubStateMachine::CtrlCInterrupt(gdb) => {
                let is_news = !std::mem::take(&mut debuggee.was_interrupted);
                gdb.interrupt_handled(debuggee, is_news.then_some(MultiThreadStopReason::Signal(Signal::SIGINT)))
            }
            GdbStubStateMachine::Disconnected(_) => return Ok(()),
        };
    }
}

fn explain(error: GdbStubError<Error, std::convert::Infallible>) -> Error {
    let what = error.to_string();
    error.into_target_error().unwrap_or(Error::Gdb(what))
}
