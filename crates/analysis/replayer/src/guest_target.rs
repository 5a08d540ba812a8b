//! A recorded guest, as gdb's target. QEMU speaks the protocol itself.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use cordon_base::{OrLog, Result};
use cordon_inspect::{Investigation, machine};
use cordon_introspect::{Kernel, RamFile, View};
use cordon_machine::{Replay, Script};
use rustix::net::{Shutdown, shutdown};
use tempfile::NamedTempFile;

use crate::replayer::DebugTarget;

pub struct GuestTarget {
    replay: Replay,
    stub: UnixStream,
    /// The kernel's and its modules'.
    symbols: Option<NamedTempFile>,
    introduction: Vec<String>,
}

impl GuestTarget {
    /// It stands where the event `at` is over, or else at the start.
    pub fn open(investigation: Investigation, at: Option<u64>) -> Result<Self> {
        let script = Script::read(investigation.recording)?;
        let position = script.position_of(at.unwrap_or(1))?;
        let mut replay = machine::open_segment(investigation, &script, position)?;
        let stub = replay.gdb_stub()?;
        machine::advance(investigation, &mut replay, position)?;

        let (event, instructions) = (script.event_at(position), position.instructions);
        let mut introduction = vec![format!("the guest after event {event}, at instruction {instructions}")];
        if position.segment > 0 {
            let first = script.segments[position.segment].event;
            introduction.push(format!("history starts at event {first}; give an earlier --at to see more"));
        }
        if let Some(next) = script.segments.get(position.segment + 1) {
            introduction.push(format!("history ends where --at {} starts", next.event));
        }
        let symbols = match write_symbols(&replay) {
            Ok(file) => Some(file),
            Err(error) => {
                introduction.push(format!("there are no symbols: {error}"));
                None
            }
        };
        Ok(Self { replay, stub, symbols, introduction })
    }
}

impl DebugTarget for GuestTarget {
    fn introduction(&self) -> Vec<String> {
        self.introduction.clone()
    }

    fn symbol_file(&self) -> Option<&Path> {
        self.symbols.as_ref().map(NamedTempFile::path)
    }

    fn serve(self: Box<Self>, socket: OwnedFd) -> Result<()> {
        let (debugger, stub) = (File::from(socket), &self.stub);
        std::thread::scope(|scope| {
            scope.spawn(|| relay(stub, &debugger));
            relay(&debugger, stub);
        });
        self.replay.end()
    }
}

/// Copies until `from` ends, however abruptly, and then ends `to` as well.
fn relay(mut from: impl Read, mut to: impl Write + AsFd) {
    io::copy(&mut from, &mut to).or_log("relay between gdb and QEMU");
    match shutdown(&to, Shutdown::Both) {
        // Its other end has gone first.
        Err(rustix::io::Errno::NOTCONN) => {}
        ended => _ = ended.or_log("end a connection of the debugger's"),
    }
}

fn write_symbols(replay: &Replay) -> std::result::Result<NamedTempFile, Box<dyn std::error::Error>> {
    let ram = RamFile::open(replay.ram())?;
    let mut file = tempfile::Builder::new().prefix("cordon-kernel-").tempfile()?;
    file.write_all(&View::new(&Kernel::find(&ram)?, &ram).symbol_file()?)?;
    Ok(file)
}
