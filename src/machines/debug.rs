//! A recorded guest, as gdb's target.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cordon_inspect::Case;
use cordon_introspect::{Kernel, RamFile};
use cordon_log::Recording;
use cordon_machine::{Replay, Script};
use rustix::net::{Shutdown, shutdown};
use tempfile::NamedTempFile;

use crate::failure::say;
use crate::recordings::{Bar, LimitFlags};

pub struct Debuggee {
    replay: Replay,
    stub: UnixStream,
    symbols: Option<NamedTempFile>,
}

impl Debuggee {
    /// It stands where the event `at` is over, or else at the start.
    pub fn open(recording: &Recording, at: Option<u64>, limits: LimitFlags) -> Result<Self> {
        let script = Script::read(recording)?;
        let position = script.position_of(at.unwrap_or(1))?;
        let (replay, stub) = {
            let case = Case { recording, limits: limits.resolve(Duration::ZERO), progress: &Bar::new() };
            let mut replay = case.open_segment(&script, position)?;
            let stub = replay.gdb_stub()?;
            case.advance(&mut replay, position).map(|()| (replay, stub))?
        };

        // What gdb cannot say: where history starts and ends, and how to get beyond that.
        let mut lines = vec![format!(
            "the guest after event {}, at instruction {}",
            script.event_at(position),
            position.instructions
        )];
        if position.segment > 0 {
            let first = script.segments[position.segment].event;
            lines.push(format!("history starts at event {first}; give an earlier --at to see more"));
        }
        let next = script.segments.get(position.segment + 1);
        lines.extend(next.map(|next| format!("history ends where --at {} starts", next.event)));
        let symbols = symbols_of(&replay).inspect_err(|error| lines.push(format!("there are no symbols: {error}")));
        say(lines.join("\n"));
        Ok(Self { replay, stub, symbols: symbols.ok() })
    }

    /// The kernel's and its modules', as a file that lasts as long as this does.
    pub fn symbols(&self) -> Option<&Path> {
        self.symbols.as_ref().map(NamedTempFile::path)
    }

    /// Returns when the debugger has left, or has had QEMU quit.
    pub fn serve(self, debugger: OwnedFd) -> Result<()> {
        let (debugger, stub) = (File::from(debugger), &self.stub);
        // Either side's end, however abrupt, is the end of both.
        std::thread::scope(|scope| {
            scope.spawn(|| (io::copy(&mut &*stub, &mut &debugger), shutdown(&debugger, Shutdown::Both)));
            let _ = (io::copy(&mut &debugger, &mut &*stub), shutdown(stub, Shutdown::Both));
        });
        Ok(self.replay.end()?)
    }
}

fn symbols_of(replay: &Replay) -> Result<NamedTempFile> {
    let ram = RamFile::open(replay.ram())?;
    let mut file = tempfile::Builder::new().prefix("cordon-kernel-").tempfile()?;
    file.write_all(&cordon_introspect::View::new(&Kernel::find(&ram)?, &ram).symbol_file()?)?;
    Ok(file)
}
