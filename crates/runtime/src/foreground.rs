//! Standing in for a command that runs in the foreground: its streams, its signals and its job control.

use std::os::fd::AsFd;
use std::sync::Arc;

use cordon_base::status::OWN_ERROR;
use cordon_base::{Context, OrLog, Result};
use cordon_gate::stdio::{BoxEnds, Losses, Pty, Relay, Tap, has_terminal, named_descriptors};
use cordon_supervisor::{Client, Ending, Event, Job, OpenedTerminal, Stdio, TerminalEvent, TerminalTap};
use cordon_sys::signals::{CaughtSignal, Signal, SignalSet, Signals};
use rustix::process::{getpgrp, getpid, kill_current_process_group, kill_process};

use crate::Ui;

const FORWARDED: &[Signal] = &[
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
    Signal::TSTP,
    Signal::CONT,
];

/// How one attempt at a command ended.
enum Attempt {
    Ended(Ending),
    Restarting(Vec<String>),
}

/// Runs `job`, again after each alarm if it asks for that, and returns when it has ended and its output is passed on.
pub fn attend(client: &Client, job: &Job, has_witnesses: bool, ui: &dyn Ui) -> Result<Ending> {
    loop {
        match attempt(client, job.clone(), has_witnesses)? {
            Attempt::Ended(ending) => return Ok(ending),
            Attempt::Restarting(notes) => notes.iter().for_each(|note| ui.note(note)),
        }
    }
}

fn attempt(client: &Client, job: Job, has_witnesses: bool) -> Result<Attempt> {
    let named = named_descriptors(&job.command.argv)?;
    let pty = has_terminal().then(|| client.open_terminal()).transpose()?;
    let pty = pty.map(|OpenedTerminal { master, tap, screen }| Pty {
        master,
        screen,
        tap: tap.map(|tap| Arc::new(ToTracer(TerminalTap::new(tap))) as _),
    });
    let signals = Signals::catch(FORWARDED)?;
    let (mut relay, ends) = Relay::start(pty, named, has_witnesses).cannot("relay standard input and output")?;
    let BoxEnds { streams, passed, terminal, in_foreground, input_copies } = ends;
    client.run(
        job,
        Stdio { streams, passed, terminal, in_foreground, leads_group: getpgrp() == getpid(), input_copies },
    )?;

    let ending = follow(client, &mut relay, &signals);
    // If the reader of the output has stalled, the user must be able to interrupt the wait for it.
    while signals.take().is_some() {}
    SignalSet::of(FORWARDED).unblock();
    let losses = relay.finish();
    let mut attempt = ending?;
    report(losses, &mut attempt);
    Ok(attempt)
}

/// A command's own status does not show that its input or its output was cut short.
fn report(Losses { input, output, has_typed_lines, used_clipboard }: Losses, attempt: &mut Attempt) {
    let mut failures = Vec::from_iter(input.map(|error| error.to_string()));
    failures.extend(output.map(|error| format!("cannot write the command's output: {error}")));
    let notes = match attempt {
        Attempt::Ended(ending) => {
            if !failures.is_empty() && !ending.is_alarmed {
                ending.status = OWN_ERROR;
            }
            &mut ending.notes
        }
        Attempt::Restarting(notes) => notes,
    };
    notes.extend(failures);
    if used_clipboard {
        let remedy = "to copy what it prints, pipe that to a program of yours, such as wl-copy or xclip";
        notes.push(format!("the command tried to use your clipboard, and that was withheld\n{remedy}"));
    }
    if has_typed_lines {
        let remedy = "type it again; with </dev/null, what you type ahead is left for your shell";
        notes.push(format!("the command did not read all that you typed, and the rest was discarded\n{remedy}"));
    }
}

fn follow(client: &Client, relay: &mut Relay, signals: &Signals) -> Result<Attempt> {
    let mut was_told_to_stop = false;
    loop {
        let [has_event, _] = relay.wait([client.as_fd(), signals.as_fd()])?;
        while let Some(CaughtSignal { signal, from_kernel }) = signals.take() {
            was_told_to_stop |= signal == Signal::TSTP;
            match signal {
                // The pty sends its own.
                Signal::WINCH if relay.has_terminal() => relay.resize(),
                Signal::TSTP | Signal::CONT => client.signal(signal, true),
                _ => client.signal(signal, from_kernel),
            }
        }
        if !has_event {
            continue;
        }
        match client.next_event()? {
            Event::Ended(ending) => return Ok(Attempt::Ended(ending)),
            Event::Restarting(notes) => return Ok(Attempt::Restarting(notes)),
            Event::TookTerminal => relay.claim_keyboard(),
            Event::Paused(_) if was_told_to_stop || relay.has_keyboard() => {
                pause(relay, std::mem::take(&mut was_told_to_stop));
                client.signal(Signal::CONT, true);
            }
            // Something in the box stopped it, and may continue it.
            Event::Paused(_) => {}
        }
    }
}

/// Stops as the command has, so that the caller's shell takes over, and returns when continued.
fn pause(relay: &mut Relay, alone: bool) {
    relay.release_keyboard();
    let stop = SignalSet::of(&[Signal::TSTP]);
    stop.unblock();
    // A Ctrl-Z that went to the box's pty would otherwise have stopped the whole job.
    let stopped = if alone { kill_process(getpid(), Signal::TSTP) } else { kill_current_process_group(Signal::TSTP) };
    stopped.or_log("stop along with the command");
    stop.block();
}

struct ToTracer(TerminalTap);

impl Tap for ToTracer {
    fn shown(&self, bytes: &[u8]) {
        self.0.send(&TerminalEvent::Shown(bytes.to_vec()));
    }

    fn typed(&self, keys: &[u8]) {
        self.0.send(&TerminalEvent::Typed(keys.to_vec()));
    }

    fn resized(&self, columns: u16, rows: u16) {
        self.0.send(&TerminalEvent::Resized { columns, rows });
    }
}
