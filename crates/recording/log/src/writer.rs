//! Writes a log on a thread of its own, so that ordering, hashing and compression stay off the program's path.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cordon_base::{Context, OrLog, Result, durable};
use prost::Message;
use zerocopy::IntoBytes;

use crate::checkpoints;
use crate::hash::Hash;
use crate::schema::{Body, Data, Event, Fact, Header, Part, Record, Seal};
use crate::segment::{Chain, CheckpointPosition, LOG_MAGIC, MOST_BYTES, PREAMBLE_BYTES, Preamble, SegmentHeader};
use crate::store::Store;

/// Events reach the writer out of order, since the agent logs them inside each process. This is how long, in
/// microseconds, one waits for earlier ones.
const REORDER_WINDOW: u64 = 50_000;
/// With [`REORDER_WINDOW`], this bounds what a killed recorder loses.
const FLUSH_EVERY: Duration = Duration::from_millis(700);
const SEGMENT_BYTES: usize = 1 << 20;
const FRAME_BYTES: usize = 64 << 20;
/// The disk is asked to take the log in pieces of this size, so that the end of a run waits for little of it.
const WRITEBACK_BYTES: u64 = 4 << 20;
/// Less of a file than this is not worth a file in the store.
const SHARED_FROM: usize = 512;
/// More of anything than this goes to the store, which keeps records small.
const INLINE_UP_TO: usize = 1 << 20;

enum Request {
    Append { events: Vec<Event>, now: u64 },
    Seal(Seal),
}

/// A finished log.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub head: Hash,
    pub events: u64,
}

pub struct Writer {
    requests: SyncSender<Request>,
    thread: JoinHandle<Result<Option<Sealed>>>,
    full: Arc<AtomicBool>,
}

impl Writer {
    /// Starts a log in `file`. Once it is `limit` bytes long, [`Writer::is_full`] says so.
    pub fn new(file: File, path: PathBuf, store: Store, header: Header, limit: Option<u64>) -> Result<Self> {
        let mut log = Log::new(file, path.clone(), store)?;
        log.push(Body::Header(header))?;
        log.flush(0)?;
        // A short queue: if the disk falls behind, the program waits and memory stays flat.
        let (requests, inbox) = sync_channel(4);
        let full = Arc::<AtomicBool>::default();
        let flag = full.clone();
        let work = move || log.serve(&inbox, limit.unwrap_or(u64::MAX), &flag);
        let thread = std::thread::Builder::new().name("log".into()).spawn(work).cannot_at("write", &path)?;
        Ok(Self { requests, thread, full })
    }

    /// Hands over events, and the time by the same clock. Those of one stream must come in order.
    ///
    /// Returns false if the log can no longer be written; [`Writer::finish`] says why.
    #[must_use]
    pub fn append(&self, events: Vec<Event>, now: u64) -> bool {
        self.requests.send(Request::Append { events, now }).is_ok()
    }

    pub fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    /// Writes what is left and, if there is one, the seal. When it returns, the log and its content are on disk.
    pub fn finish(self, seal: Option<Seal>) -> Result<Option<Sealed>> {
        if let Some(seal) = seal {
            // If the thread has gone, its result says why.
            self.requests.send(Request::Seal(seal)).or_log("seal the log");
        }
        drop(self.requests);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct Log {
    file: File,
    path: PathBuf,
    store: Store,
    chain: Chain,
    written: u64,
    segments: u64,
    frame_bytes: usize,
    flushed: Instant,
    /// The open segment.
    records: Vec<u8>,
    header: SegmentHeader,
    events: u64,
    time: u64,
    /// The contents that the log has named.
    named: HashSet<u128>,
    /// The sizes of some that it is about to.
    sizes: HashMap<Hash, u64>,
}

fn short(hash: Hash) -> u128 {
    u128::from_le_bytes(std::array::from_fn(|index| hash.0[index]))
}

impl Log {
    fn new(mut file: File, path: PathBuf, store: Store) -> Result<Self> {
        checkpoints::remove_list(&path);
        let preamble = Preamble::new(LOG_MAGIC);
        file.write_all(preamble.as_bytes()).cannot_at("write", &path)?;
        let chain = Chain::new(preamble.as_bytes());
        Ok(Self {
            file,
            path,
            store,
            written: PREAMBLE_BYTES as u64,
            segments: 0,
            frame_bytes: 0,
            flushed: Instant::now(),
            records: Vec::new(),
            header: SegmentHeader::new(0, 0, 0),
            chain,
            events: 0,
            time: 0,
            named: HashSet::new(),
            sizes: HashMap::new(),
        })
    }

    fn serve(mut self, inbox: &Receiver<Request>, limit: u64, full: &AtomicBool) -> Result<Option<Sealed>> {
        (self.store.tuning.on_writer_thread)();
        let mut waiting = Vec::new();
        let mut seal = None;
        for request in inbox {
            match request {
                Request::Append { mut events, now } => {
                    self.move_to_store(&mut events)?;
                    waiting.append(&mut events);
                    self.release(&mut waiting, now.saturating_sub(REORDER_WINDOW))?;
                }
                Request::Seal(given) => seal = Some(given),
            }
            // Near the limit, find out what the open segment comes to.
            let near = self.written + self.records.len() as u64 >= limit;
            if !self.records.is_empty() && (near || self.flushed.elapsed() >= FLUSH_EVERY) {
                self.flush(0)?;
            }
            full.store(self.written >= limit, Ordering::Relaxed);
            self.store.prepare_sync()?;
        }
        self.release(&mut waiting, u64::MAX)?;
        // The kernel may write the seal out at any time, so the content goes first.
        let stored = self.store.sync();
        let sealed = match seal.filter(|_| stored.is_ok()) {
            Some(seal) => {
                self.push(Body::Seal(seal))?;
                self.flush(SegmentHeader::LAST)?;
                Some(Sealed { head: self.chain.head, events: self.events })
            }
            None => self.flush(0).map(|()| None)?,
        };
        let synced = durable::sync_file(&self.file).and_then(|()| durable::sync(durable::directory_of(&self.path)));
        stored.and(synced.cannot_at("write", &self.path)).map(|()| sealed)
    }

    /// Moves to the store what belongs there.
    fn move_to_store(&mut self, events: &mut [Event]) -> Result<()> {
        let belongs = |it: &&mut Data| it.bytes.len() > INLINE_UP_TO || it.shareable && it.bytes.len() >= SHARED_FROM;
        let all = Vec::from_iter(events.iter_mut().flat_map(Event::data_mut).filter(belongs));
        if all.is_empty() {
            return Ok(());
        }
        let contents = self.store.put_all(&Vec::from_iter(all.iter().map(|data| &data.bytes[..])))?;
        for (data, content) in all.into_iter().zip(contents) {
            *data = content.whole();
            if !self.named.contains(&short(content.hash)) {
                self.sizes.insert(content.hash, content.size);
            }
        }
        Ok(())
    }

    /// Numbers and writes the waiting events up to a time.
    fn release(&mut self, waiting: &mut Vec<Event>, until: u64) -> Result<()> {
        waiting.sort_by_key(|event| event.time);
        let due = waiting.partition_point(|event| event.time <= until);
        for mut event in waiting.drain(..due) {
            event.time = event.time.saturating_sub(self.time);
            self.time += event.time;
            let checkpoint = event.checkpoint_time().map(|_| self.begin_checkpoint(&mut event)).transpose()?;
            for hash in event.contents() {
                let hash = Hash::from_field(hash)?;
                if self.named.insert(short(hash)) {
                    self.header.content_bytes += self.sizes.remove(&hash).map_or_else(|| self.store.size(hash), Ok)?;
                }
            }
            self.header.events += 1;
            self.events += 1;
            self.push(Body::Event(event))?;
            if let Some(position) = checkpoint {
                self.flush(SegmentHeader::CHECKPOINT)?;
                checkpoints::add_to_list(&self.path, position);
            } else if self.records.len() >= SEGMENT_BYTES {
                self.flush(0)?;
            }
        }
        Ok(())
    }

    /// Sees to it that reading can start with this event.
    fn begin_checkpoint(&mut self, event: &mut Event) -> Result<CheckpointPosition> {
        if !self.records.is_empty() {
            self.flush(0)?;
        }
        self.frame_bytes = 0;
        event.notes[0] = Fact::from(Part::Time(self.time)).into();
        Ok(CheckpointPosition {
            offset: self.written,
            segments: self.segments,
            events: self.events,
            head: self.chain.head,
        })
    }

    fn push(&mut self, body: Body) -> Result<()> {
        Record { body: Some(body) }.encode_length_delimited(&mut self.records).expect("a vector grows");
        // Leave room for what compression may add.
        if self.records.len() > MOST_BYTES - (1 << 20) {
            let cause = io::Error::other("one event is larger than the format allows");
            return Err(cause).cannot_at("write", &self.path);
        }
        Ok(())
    }

    fn flush(&mut self, flags: u32) -> Result<()> {
        self.write_segment(flags).cannot_at("write", &self.path)?;
        self.records.clear();
        self.header = SegmentHeader::new(0, 0, 0);
        self.flushed = Instant::now();
        Ok(())
    }

    fn write_segment(&mut self, flags: u32) -> io::Result<()> {
        // Segments share a zstd frame, or an idle program's one-second segments would hardly compress.
        if self.frame_bytes >= FRAME_BYTES {
            self.frame_bytes = 0;
        }
        self.header.flags.set(flags | if self.frame_bytes == 0 { SegmentHeader::FRESH } else { 0 });
        self.frame_bytes += self.records.len();
        let segment = self.chain.segment(self.header, &self.records)?;
        let before = self.written;
        (self.written, self.segments) = (before + segment.len() as u64, self.segments + 1);
        self.file.write_all(&segment)?;
        if before / WRITEBACK_BYTES != self.written / WRITEBACK_BYTES {
            (self.store.tuning.start_writeback)(&self.file);
        }
        Ok(())
    }
}
