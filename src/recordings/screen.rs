//! Showing a run's output as the user saw it: at its own pace, or as an asciicast.
//!
//! What a terminal was sent is in the log, since its echo is the kernel's work and no replay would make it again.
//! Output that went anywhere else comes from replay.

use std::io::{self, Write};
use std::iter::Peekable;
use std::time::{Duration, Instant};

use cordon_gate::stdio::EscapeFilter;
use cordon_inspect::Progress;
use cordon_log::Recording;
use cordon_log::schema::{Act, Event, Fact, FileKind, Header, Terminal};
use cordon_replay::{CompletedCall, ReplayHooks};
use serde_json::json;

use super::Bar;

/// For a run that had no terminal.
const USUAL_SIZE: (u32, u32) = (80, 24);

/// Times are microseconds since the start.
pub trait Screen {
    /// `channel` is that of [`ReplayHooks::on_output`], or `None` for bytes that have been through a terminal.
    fn show(&mut self, time: u64, channel: Option<u32>, bytes: &[u8]) -> io::Result<()>;

    fn resize(&mut self, _time: u64, _size: (u32, u32)) -> io::Result<()> {
        Ok(())
    }

    /// So many events have been replayed.
    fn progress(&mut self, _events: u64) {}
}

/// What the terminal was sent, with the number and time of its event.
type Sent = Box<dyn Iterator<Item = (u64, u64, Terminal)>>;

/// Merges replay's output with the terminal's.
pub struct Projector<'a> {
    screen: &'a mut dyn Screen,
    sent: Peekable<Sent>,
    /// For standard output and error.
    was_terminal: [bool; 2],
    /// The time of the output that is about to come.
    time: u64,
}

impl<'a> Projector<'a> {
    /// For one process there is only its own output.
    pub fn new(recording: &Recording, is_of_all: bool, screen: &'a mut dyn Screen) -> cordon_base::Result<Self> {
        // Whoever goes on to read the log reports any damage.
        let events = || recording.read().map(|reader| (1u64..).zip(reader.map_while(Result::ok)));
        let first = events()?.map(|(_, event)| event).find(|event| event.stream != 0).unwrap_or_default();
        let is_terminal = |fd: u32| {
            first
                .facts()
                .any(|it| matches!(it, Fact::Descriptor(it) if it.number == fd && it.kind() == FileKind::Device))
        };
        let was_terminal = [1, 2].map(|fd| is_of_all && is_terminal(fd));
        let sent = events()?.take_while(move |_| was_terminal != [false; 2]).flat_map(|(number, event)| {
            event.notes.into_iter().filter_map(move |note| match note.fact? {
                Fact::Terminal(terminal) => Some((number, event.time, terminal)),
                _ => None,
            })
        });
        Ok(Self { screen, sent: (Box::new(sent) as Sent).peekable(), was_terminal, time: 0 })
    }

    pub fn needs_replay(&self) -> bool {
        self.was_terminal.contains(&false)
    }

    /// Shows what the terminal was sent before an event.
    pub fn catch_up(&mut self, until: u64) -> io::Result<()> {
        while let Some((_, time, Terminal { shown, columns, rows })) = self.sent.next_if(|(number, ..)| *number < until)
        {
            if !shown.is_empty() {
                self.screen.show(time, None, &shown)?;
            } else if columns > 0 && rows > 0 {
                self.screen.resize(time, (columns, rows))?;
            }
        }
        Ok(())
    }

    fn is_replayed(&self, channel: u32) -> bool {
        !self.was_terminal[usize::from(channel == 2)]
    }
}

impl ReplayHooks for Projector<'_> {
    fn wants_call(&self, _: u64, event: &Event) -> bool {
        event.acts().any(|act| matches!(act, Act::Output(_)))
    }

    fn on_call(&mut self, call: CompletedCall) -> io::Result<()> {
        self.time = call.event.time;
        self.catch_up(call.number)
    }

    fn on_progress(&mut self, events: u64) {
        self.screen.progress(events);
    }

    fn on_output(&mut self, channel: u32, bytes: &[u8]) -> io::Result<()> {
        if self.is_replayed(channel) { self.screen.show(self.time, Some(channel), bytes) } else { Ok(()) }
    }
}

/// Passes output on no sooner than it first came.
pub struct Paced<A>(pub A, pub Instant);

impl<A: ReplayHooks> Screen for Paced<A> {
    fn show(&mut self, time: u64, channel: Option<u32>, bytes: &[u8]) -> io::Result<()> {
        std::thread::sleep(Duration::from_micros(time).saturating_sub(self.1.elapsed()));
        self.0.on_output(channel.unwrap_or(1), bytes)
    }
}

/// Writes version 2 of asciinema's format.
pub struct Asciicast<W> {
    out: W,
    /// Until the first output, by when the size is known.
    header: Option<Header>,
    size: (u32, u32),
    /// A cast is for playing on a terminal. This also keeps each character in one piece.
    sieve: EscapeFilter,
    bar: Bar,
    events: u64,
}

impl<W: Write> Asciicast<W> {
    pub fn new(out: W, recording: &Recording) -> cordon_base::Result<Self> {
        let (header, events) = (Some(recording.read()?.header().clone()), recording.summary()?.events);
        Ok(Self { out, header, size: USUAL_SIZE, sieve: EscapeFilter::replayed().for_utf8(), bar: Bar::new(), events })
    }

    /// A run that showed nothing has a header too.
    pub fn finish(mut self) -> io::Result<()> {
        self.write_header()
    }

    /// Unless it has been written.
    fn write_header(&mut self) -> io::Result<()> {
        let (Some(header), (width, height)) = (self.header.take(), self.size) else { return Ok(()) };
        let (timestamp, command) = (header.started / 1_000_000, header.command.join(&b' '));
        let command = String::from_utf8_lossy(&command);
        let header =
            json!({"version": 2, "width": width, "height": height, "timestamp": timestamp, "command": command});
        writeln!(self.out, "{header}")
    }

    fn write_event(&mut self, time: u64, code: &str, data: &str) -> io::Result<()> {
        writeln!(self.out, "{}", json!([time as f64 / 1e6, code, data]))
    }
}

impl<W: Write> Screen for Asciicast<W> {
    fn show(&mut self, time: u64, channel: Option<u32>, bytes: &[u8]) -> io::Result<()> {
        self.write_header()?;
        let whole = self.sieve.sift(bytes);
        if whole.is_empty() {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&whole);
        // As a terminal's driver would have done.
        self.write_event(time, "o", &if channel.is_some() { text.replace('\n', "\r\n").into() } else { text })
    }

    fn progress(&mut self, events: u64) {
        self.bar.show("replaying", events, self.events);
    }

    fn resize(&mut self, time: u64, (columns, rows): (u32, u32)) -> io::Result<()> {
        let is_news = std::mem::replace(&mut self.size, (columns, rows)) != self.size && self.header.is_none();
        if is_news { self.write_event(time, "r", &format!("{columns}x{rows}")) } else { Ok(()) }
    }
}
