//! Printing text that may be long.

use std::env;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

use anstream::AutoStream;
use anyhow::Result;
use cordon_base::OrLog;
use cordon_sys::signals::{Signal, SignalSet};

pub type Out = BufWriter<AutoStream<Box<dyn Write>>>;

/// Sends what `print` writes to the user's pager if standard output is a terminal, and else straight there.
pub fn page(print: impl FnOnce(&mut Out) -> io::Result<()>) -> Result<()> {
    let mut pager = io::stdout().is_terminal().then(start).flatten();
    let sink: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
        Some(input) => Box::new(input),
        None => Box::new(io::stdout()),
    };
    let mut out = BufWriter::new(AutoStream::new(sink, AutoStream::choice(&io::stdout())));
    let printed = print(&mut out).and_then(|()| out.flush());
    drop(out);
    match (pager.map(|mut pager| pager.wait()).transpose()?, printed) {
        // The user has seen enough.
        (Some(_), Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        (_, printed) => Ok(printed?),
    }
}

/// For output that is meant for a program.
pub fn plain(print: impl FnOnce(&mut BufWriter<io::Stdout>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    Ok(print(&mut out).and_then(|()| out.flush())?)
}

fn start() -> Option<Child> {
    let mut command = match env::var_os("PAGER") {
        Some(chosen) if chosen.is_empty() => return None,
        Some(chosen) => {
            let mut shell = Command::new("/bin/sh");
            shell.arg("-c").arg(chosen);
            shell
        }
        None => Command::new("less"),
    };
    // Pass colours on, and do not wait if it all fits on the screen.
    let pager = command
        .env("LESS", env::var_os("LESS").unwrap_or("FRX".into()))
        .stdin(Stdio::piped())
        .spawn()
        .or_log("start a pager")?;
    // Ctrl-C is now the pager's. Ending before it does would leave it fighting the shell for the keyboard.
    SignalSet::of(&[Signal::INT]).block();
    Some(pager)
}
