//! A machine's log as a [`History`].

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use cordon_base::Result;
use cordon_log::schema::Fact;
use cordon_log::schema::machine::{Origin, Step};

use super::traffic::{GUEST, Traffic};
use crate::history::{Entry, History, Image, Moment, Node, Operation, Program, ProgramKind};
use crate::index;
use crate::investigation::{Investigation, WorkMeter};

/// A longer line on the console is told in parts.
const LONGEST_LINE: usize = 1024;

/// From the index, or else from the log.
pub fn history(investigation: Investigation) -> Result<History> {
    index::load_or_build(investigation, scan)
}

fn scan(investigation: Investigation) -> Result<History> {
    let mut reader = investigation.recording.read()?;
    let command = Vec::from_iter(reader.header().command.iter().cloned().map(OsString::from_vec));
    let (began, path) = (Moment::default(), command.first().cloned().unwrap_or_default().into());
    let guest =
        Program { pid: 0, process: GUEST, parent: None, image: 0, kind: ProgramKind::Guest, began, ended: None };
    let mut history = History {
        images: vec![Image { path, interpreter: None, argv: command.clone() }],
        nodes: vec![Node::Program(guest)],
        command,
        started: reader.header().started,
        is_watched: reader.header().watch.map(|it| it.has_guard),
        ..History::default()
    };
    let (mut traffic, mut line, mut segments) = (Traffic::default(), Vec::new(), 0);
    let (watch, mut is_alarmed) = (reader.header().watch, false);
    let mut meter = WorkMeter::new(investigation, "reading the log", investigation.recording.summary()?.events);
    while let Some(event) = reader.next_event()? {
        history.end = Moment { event: history.end.event + 1, time: event.time };
        meter.step(history.end.event)?;
        for fact in event.facts() {
            match fact {
                Fact::Alarm(it) => {
                    is_alarmed = true;
                    add(&mut history, Operation::Alarm { scanner: it.scanner.clone(), summary: it.summary.clone() })
                }
                Fact::Visitor(visitor) => traffic.note_visitor(visitor, history.end.event),
                Fact::Departure(departure) => traffic.departures.count(departure, history.end.event),
                Fact::Refusal(refusal) => add(&mut history, Operation::from(refusal)),
                _ => {}
            }
        }
        match event.machine_step() {
            Some(Step::Open(open)) => {
                segments += 1;
                let is_new_generation = open.origin() == Origin::Resumed;
                let is_rollback = is_new_generation && std::mem::take(&mut is_alarmed);
                if let Some(watch) = watch.filter(|_| is_rollback) {
                    traffic.settle(&mut history, watch);
                }
                add(&mut history, Operation::Segment { number: segments, is_new_generation, is_rollback });
            }
            Some(Step::Started(())) => add(&mut history, Operation::Exec),
            Some(Step::Exited(status)) => {
                add(&mut history, Operation::Exit(libc::W_EXITCODE((*status & 0xff) as i32, 0)))
            }
            Some(Step::Printed(it)) => {
                add(&mut history, Operation::Output { bytes: it.length, start: it.start.clone() })
            }
            Some(Step::Console(bytes)) => {
                for &byte in bytes.iter().filter(|byte| **byte != b'\r') {
                    if byte != b'\n' {
                        line.push(byte);
                    }
                    if byte == b'\n' && !line.is_empty() || line.len() == LONGEST_LINE {
                        add(&mut history, Operation::Console(std::mem::take(&mut line)));
                    }
                }
            }
            Some(Step::Sent(frame)) => traffic.follow(&mut history, frame, true),
            Some(Step::Received(frame)) => traffic.follow(&mut history, frame, false),
            Some(Step::Advance(_) | Step::Close(_)) | None => {}
        }
    }
    if !line.is_empty() {
        add(&mut history, Operation::Console(line));
    }
    if let Some(watch) = watch.filter(|it| it.has_guard || reader.seal().is_some()) {
        traffic.settle(&mut history, watch);
    }
    traffic.departures.name_hosts(&mut history);
    traffic.name_visitors(&mut history);
    Ok(History { seal: reader.seal().map(|seal| seal.stopped.clone()), head: reader.head().to_string(), ..history })
}

fn add(history: &mut History, operation: Operation) {
    history.entries.push(Entry { at: history.end, by: GUEST, on: GUEST, operation });
}
