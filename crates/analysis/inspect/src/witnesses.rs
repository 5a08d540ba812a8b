//! What the witnesses of a recording saw, and holding a replay to that.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cordon_abi::Memory as _;
use cordon_base::{Diagnostic, ErrorKind, Result};
use cordon_log::Recording;
use cordon_log::schema::{Event, Fact, Point, Testimony, Witnessed};
use cordon_replay::{CompletedCall, Options, ReplayHooks, Replayed};
pub use cordon_witness::describe;
use cordon_witness::{Key, Message, each_buffer, subject_name};
use serde_json::{Value, json};

use crate::words::count;

/// A recorder logs no more.
const MOST_TESTIMONIES: usize = 512;

/// All that a log has from its witnesses, but for the digests of calls.
#[derive(Default)]
pub struct Statement {
    pub testimonies: Vec<Testimony>,
    /// `None` if the log is unsealed, or its run had no witnesses.
    pub totals: Option<Witnessed>,
    /// The digest of each shared object that was a file.
    objects: HashMap<u32, u32>,
}

impl Statement {
    pub fn read(recording: &Recording) -> Result<Self> {
        let (mut reader, mut statement) = (recording.read()?, Self::default());
        while Key::of(reader.header()).is_some()
            && let Some(event) = reader.next_event()?
        {
            for fact in event.facts() {
                match fact {
                    Fact::Testimony(testimony) if statement.testimonies.len() < MOST_TESTIMONIES => {
                        statement.testimonies.push(testimony.clone());
                    }
                    Fact::ObjectDigest(noted) => drop(statement.objects.insert(noted.object, noted.digest)),
                    _ => {}
                }
            }
        }
        Ok(Self { totals: reader.seal().and_then(|seal| seal.witnessed), ..statement })
    }

    pub fn is_contradicted(&self) -> bool {
        self.testimonies.iter().any(Testimony::is_contradiction)
    }

    /// The contradictions or else the doubts, each in words after a newline.
    pub fn lines(&self, contradicts: bool) -> String {
        let testimonies = self.testimonies.iter().filter(|it| it.is_contradiction() == contradicts);
        testimonies.map(|testimony| format!("\n{}", describe(testimony))).collect()
    }
}

pub fn to_json(it: &Testimony) -> Value {
    json!({
        "pid": it.pid,
        "contradicts": it.is_contradiction(),
        "doubt": Some(&it.doubt).filter(|doubt| !doubt.is_empty()),
        "subject": subject_name(it.subject()),
        "name": String::from_utf8_lossy(&it.name),
        "seen": it.seen,
        "logged": it.logged,
        "offset": it.offset,
        "text": String::from_utf8_lossy(&it.excerpt),
        "text_base64": BASE64_STANDARD.encode(&it.excerpt),
        "summary": describe(it),
    })
}

/// What the witnesses saw in all, as a clause.
pub fn summarise(Witnessed { read, written, files, sent, received, .. }: Witnessed) -> String {
    let (read, files) = (count(read, "byte"), count(files, "file"));
    format!("{read} read and {written} written, {files} compared, and {sent} out and {received} in at the gate")
}

/// Replays a recording of processes, and fails if a call at which that stops has other data than the witnesses saw.
/// Given their `statement`, it stops at every call that they saw, and checks the files that were mapped too.
pub fn replay(
    recording: &Recording,
    options: Options,
    statement: Option<&Statement>,
    hooks: &mut dyn ReplayHooks,
) -> cordon_monitor::Result<Replayed> {
    let Some(key) = Key::of(recording.read()?.header()) else {
        return cordon_replay::replay(recording, options, hooks);
    };
    let mut checked = Checked { key, statement, hooks, difference: None };
    let replayed = cordon_replay::replay(recording, options, &mut checked);
    let Some(difference) = checked.difference else { return replayed };
    let cause = format_args!("its witnesses contradict it: {difference}");
    let remedy = "the program acts differently when it is replayed; record it with --strict";
    Err(Diagnostic::new(cause, remedy).of_kind(ErrorKind::Unfaithful).into())
}

struct Checked<'a> {
    key: Key,
    statement: Option<&'a Statement>,
    hooks: &'a mut dyn ReplayHooks,
    difference: Option<String>,
}

fn digest_in(event: &Event) -> Option<u32> {
    event.facts().find_map(|fact| if let Fact::Digest(digest) = fact { Some(*digest) } else { None })
}

impl Checked<'_> {
    fn fail(&mut self, difference: String) -> io::Result<()> {
        self.difference = Some(difference);
        Err(io::ErrorKind::InvalidData.into())
    }
}

impl ReplayHooks for Checked<'_> {
    fn on_output(&mut self, channel: u32, bytes: &[u8]) -> io::Result<()> {
        self.hooks.on_output(channel, bytes)
    }

    fn wants_call(&self, number: u64, event: &Event) -> bool {
        let stops_anyway = !matches!(&event.point, Some(Point::Call(call)) if call.fast);
        (stops_anyway || self.statement.is_some()) && digest_in(event).is_some() || self.hooks.wants_call(number, event)
    }

    fn on_call(&mut self, completed: CompletedCall) -> io::Result<()> {
        let CompletedCall { event, number, call, memory } = completed;
        if let Some((expected, outcome)) = digest_in(event).zip(event.outcome) {
            let mut digest = self.key.digest();
            each_buffer(Message { number: call.0, args: call.1, result: outcome.result }, memory, &mut |region| {
                memory.scan(region, &mut |piece| {
                    digest.update(piece);
                    true
                });
            });
            if digest.finish() != expected {
                return self.fail(format!("in replay, event {number} moves other data than they saw"));
            }
        }
        if self.hooks.wants_call(number, event) { self.hooks.on_call(completed) } else { Ok(()) }
    }

    fn on_shared_object(&mut self, object: u32, content: &File) -> io::Result<()> {
        if let Some(expected) = self.statement.and_then(|statement| statement.objects.get(&object))
            && self.key.digest_of_file(content, || Ok(()))? != *expected
        {
            return self.fail("in replay, a file that was mapped for writing holds other data than they saw".into());
        }
        self.hooks.on_shared_object(object, content)
    }

    fn on_progress(&mut self, events: u64) {
        self.hooks.on_progress(events);
    }
}
