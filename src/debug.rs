//! `debug`: gdb on a recording.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use cordon_base::Context;
use cordon_debug::gdb::{self, Listener};
use cordon_replayer::DebugTarget;
use cordon_store::Home;

use crate::failure::{of_output, say};
use crate::recordings::{Found, LimitFlags, catalog};

#[derive(clap::Args)]
pub struct Debug {
    /// A recording as BOX.N, a box for its latest recording, or an exported file with a / in its name
    #[arg(value_name = "REC")]
    recording: String,
    /// The process, by its id inside the box [default: the first, or the one that has the event]
    #[arg(long)]
    pid: Option<u32>,
    /// Start just after this event, and not at the program's first instruction
    #[arg(long, value_name = "EVENT")]
    at: Option<u64>,
    /// Start no gdb, but wait for one on this port of 127.0.0.1; 0 picks a free port
    #[arg(long, value_name = "PORT", conflicts_with = "gdb_args")]
    listen: Option<u16>,
    #[command(flatten)]
    limits: LimitFlags,
    /// More arguments for gdb
    #[arg(last = true, value_name = "GDB ARGS")]
    gdb_args: Vec<OsString>,
}

impl Debug {
    pub fn execute(self, home: &Home) -> Result<ExitCode> {
        let found = Found::new(&catalog(home), &self.recording, self.limits)?;
        let opened = found.one()?;
        let listener = self.listen.map(Listener::bind).transpose()?;
        // The replayer has the progress bar, which must be gone before gdb takes the terminal.
        let target = opened.replayer(self.limits).and_then(|replayer| replayer.debug(self.pid, self.at));
        let status = target.and_then(|target| attach(target, listener, &self.gdb_args));
        status.cannot(format_args!("debug {}", opened.name)).map_err(of_output)
    }
}

/// Serves the debugger that comes to `listener`, or else a gdb of cordon's own, whose status is then the result.
fn attach(
    target: Box<dyn DebugTarget>,
    listener: Option<Listener>,
    args: &[OsString],
) -> cordon_base::Result<ExitCode> {
    say(target.introduction().join("\n"));
    let symbols = target.symbol_file().map(Path::to_owned);
    let Some(listener) = listener else {
        let status = gdb::launch(symbols.as_deref(), args, |socket| target.serve(socket))?;
        return Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8));
    };
    let symbols = symbols.map(|path| format!("symbol-file {}, and ", path.display())).unwrap_or_default();
    say(format_args!("waiting for a debugger; in gdb, type: {symbols}target remote {}", listener.address()?));
    target.serve(listener.accept(|| say("refused a connection from another user"))?)?;
    Ok(ExitCode::SUCCESS)
}
