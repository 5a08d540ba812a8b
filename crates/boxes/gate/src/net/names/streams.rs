//! TCP connections whose bytes are read before passt gets them.
//!
//! A box can send segments out of order, or again with other content. So bytes are taken once and in order, and passt
//! is sent only the copy that was read. Bytes that are kept back are acknowledged here, or their sender would stop.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Instant;

use etherparse::{TcpOptionElement, TcpSlice};

use super::check::{Allows, Fault};
use super::reader::Reader;
use crate::net::frame::{Frame, Segment};

/// Beyond this many connections, the half that have been silent longest are forgotten, and reset if they send again.
const MAX_STREAMS: usize = 1 << 14;
/// While this many bytes are kept for all connections, new ones are dropped, and the box sends them again.
const MAX_KEPT: usize = 128 << 20;
const MAX_SEGMENT: usize = 32 << 10;

#[derive(Default)]
pub struct Streams {
    /// By the box's port and the peer. passt pays no heed to the box's address.
    open: HashMap<(u16, SocketAddr), Stream>,
    kept: usize,
}

/// What is to be done about a segment of the box's.
#[derive(Default)]
pub struct Passage {
    pub passes_as_it_is: bool,
    pub to_passt: Vec<Vec<u8>>,
    pub to_box: Option<Vec<u8>>,
    pub fault: Option<Fault>,
}

struct Stream {
    reader: Reader,
    /// What the reader has passed, and passt has yet to acknowledge.
    passed: VecDeque<u8>,
    /// The sequence number at which that begins.
    first: u32,
    /// How many bytes from there on have been acknowledged here. The box will not send them again.
    promised: usize,
    /// passt's window, once it has accepted this very connection.
    window: Option<u16>,
    /// Whether the box has sent its FIN, and whether passt has.
    ended: [bool; 2],
    last_used: Instant,
}

impl Streams {
    pub fn outgoing(&mut self, frame: &Frame, tcp: &TcpSlice, allows: Allows) -> Passage {
        let key = (frame.source.port(), frame.destination);
        let if_empty = Passage { passes_as_it_is: tcp.payload().is_empty(), ..Passage::default() };
        if tcp.syn() || tcp.rst() {
            self.forget(key);
            if !tcp.rst() {
                self.make_room();
                self.open.insert(key, Stream::new(frame.destination.port(), tcp.sequence_number().wrapping_add(1)));
            }
            return if_empty;
        }
        if tcp.payload().is_empty() && !tcp.fin() {
            return if_empty;
        }
        let Some(stream) = self.open.get_mut(&key).filter(|stream| stream.window.is_some()) else {
            return if tcp.payload().is_empty() { if_empty } else { reset(frame, tcp, None) };
        };
        let has_room = self.kept < MAX_KEPT;
        self.kept -= stream.kept();
        let passage = stream.send(frame, tcp, has_room, allows);
        self.kept += stream.kept();
        if passage.is_err() || stream.is_over() {
            self.forget(key);
        }
        passage.unwrap_or_else(|fault| reset(frame, tcp, Some(fault)))
    }

    /// Is shown each segment of passt's before the box is. Returns a frame that is to follow it.
    pub fn incoming(&mut self, frame: &Frame, tcp: &TcpSlice) -> Option<Vec<u8>> {
        let key = (frame.destination.port(), frame.source);
        let stream = self.open.get_mut(&key)?;
        self.kept -= stream.kept();
        stream.receive(tcp);
        self.kept += stream.kept();
        if tcp.rst() || stream.is_over() {
            self.forget(key);
            return None;
        }
        let sequence = tcp.sequence_number().wrapping_add(tcp.payload().len() as u32 + u32::from(tcp.fin()));
        stream.promise().then(|| stream.acknowledgement(frame.source, frame.destination, sequence))?
    }

    fn forget(&mut self, key: (u16, SocketAddr)) {
        self.kept -= self.open.remove(&key).map_or(0, |stream| stream.kept());
    }

    fn make_room(&mut self) {
        if self.open.len() >= MAX_STREAMS {
            let mut by_age = Vec::from_iter(self.open.iter().map(|(key, stream)| (stream.last_used, *key)));
            by_age.sort_unstable();
            for (_, key) in &by_age[..MAX_STREAMS / 2] {
                self.forget(*key);
            }
        }
    }
}

fn reset(frame: &Frame, tcp: &TcpSlice, fault: Option<Fault>) -> Passage {
    let outward = Segment::like(frame, tcp);
    let inward = Segment { from: outward.to, to: outward.from, sequence: outward.acknowledged, ..outward };
    let [to_passt, to_box] = [outward, inward].map(|segment| Segment { resets: true, ..segment }.frame(&[]));
    Passage { passes_as_it_is: false, to_passt: Vec::from_iter(to_passt), to_box, fault }
}

impl Stream {
    fn new(port: u16, first: u32) -> Self {
        let (reader, passed, last_used) = (Reader::new(port), VecDeque::new(), Instant::now());
        Self { reader, passed, first, promised: 0, window: None, ended: [false; 2], last_used }
    }

    fn kept(&self) -> usize {
        self.passed.len() + self.reader.held()
    }

    fn is_over(&self) -> bool {
        self.ended == [true; 2] && self.passed.is_empty()
    }

    /// Places are counted from `self.first`.
    fn send(&mut self, frame: &Frame, tcp: &TcpSlice, has_room: bool, allows: Allows) -> Result<Passage, Fault> {
        self.last_used = Instant::now();
        let (payload, was_passed) = (tcp.payload(), self.passed.len() as isize);
        let start = tcp.sequence_number().wrapping_sub(self.first) as i32 as isize;
        // None after a gap.
        let new = usize::try_from(self.kept() as isize - start).ok().and_then(|repeated| payload.get(repeated..));
        let new = new.filter(|_| has_room).unwrap_or_default();
        self.reader.read(new, &mut self.passed, allows)?;

        let end = start + payload.len() as isize;
        // Once passt has acknowledged a FIN, `first` stays before it.
        let ends = tcp.fin() && end == self.kept() as isize;
        if ends && self.reader.held() > 0 {
            return Err(Fault::NoName);
        }
        self.ended[0] |= ends;
        let from = if start <= self.promised as isize { 0 } else { start.min(was_passed) };
        let to = if end > self.kept() as isize { from } else { end.clamp(from, self.passed.len() as isize) };
        let mut passage = Passage::default();
        if (from, to, new.len(), ends) == (start, end, payload.len(), tcp.fin()) {
            passage.passes_as_it_is = true;
        } else {
            passage.to_passt = self.segments(Segment::like(frame, tcp), from as usize..to as usize, ends);
        }
        // An acknowledgement that repeats the last tells the box where to go on from.
        if self.promise() || from == to && new.is_empty() && !ends {
            passage.to_box = self.acknowledgement(frame.destination, frame.source, tcp.acknowledgment_number());
        }
        Ok(passage)
    }

    /// At least one, since passt needs the box's acknowledgement and window in any case.
    fn segments(&self, model: Segment, range: std::ops::Range<usize>, ends: bool) -> Vec<Vec<u8>> {
        let starts = (range.start..range.end.max(range.start + 1)).step_by(MAX_SEGMENT);
        let segment = |start: usize| {
            let end = range.end.min(start + MAX_SEGMENT);
            let (sequence, ends) = (self.first.wrapping_add(start as u32), ends && end == range.end);
            Segment { sequence, ends, ..model }.frame(&Vec::from_iter(self.passed.range(start..end).copied()))
        };
        starts.filter_map(segment).collect()
    }

    fn receive(&mut self, tcp: &TcpSlice) {
        self.last_used = Instant::now();
        let taken = tcp.acknowledgment_number().wrapping_sub(self.first) as usize;
        if tcp.syn() && taken == 0 {
            // Only the first window is given unscaled.
            let scale =
                |option| if let Ok(TcpOptionElement::WindowScale(it)) = option { Some(it.min(14)) } else { None };
            let scale = tcp.options_iterator().find_map(scale).unwrap_or(0);
            self.window = Some((tcp.window_size() >> scale).max(1));
        } else if let Some(window) = &mut self.window {
            *window = tcp.window_size();
            self.ended[1] |= tcp.fin();
            self.reader.hear(tcp.payload());
            // A FIN counts as one.
            if tcp.ack() && taken <= self.passed.len() + 1 {
                let taken = taken.min(self.passed.len());
                self.passed.drain(..taken);
                (self.first, self.promised) =
                    (self.first.wrapping_add(taken as u32), self.promised.saturating_sub(taken));
            }
            if self.passed.is_empty() {
                self.passed = VecDeque::new();
            }
        }
    }

    /// Takes the bytes that are kept back for acknowledged, if there are new ones. That must wait until passt has all
    /// before them: it may drop some, and only the box's sending them again has them sent to passt again.
    fn promise(&mut self) -> bool {
        let is_due = self.passed.is_empty() && self.reader.held() > self.promised;
        if is_due {
            self.promised = self.reader.held();
        }
        is_due
    }

    fn acknowledgement(&self, from: SocketAddr, to: SocketAddr, sequence: u32) -> Option<Vec<u8>> {
        let (acknowledged, window) = (self.first.wrapping_add(self.promised as u32), self.window?);
        Segment { from, to, sequence, acknowledged, window, ends: false, resets: false }.frame(&[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So that the numbers wrap.
    const FIRST: u32 = u32::MAX - 9;
    const GOOD: &str = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";

    fn segment(is_outward: bool, place: usize, payload: &str, opens: bool) -> Vec<u8> {
        let (ours, theirs) = ("192.0.0.2:5000".parse().unwrap(), "203.0.113.7:80".parse().unwrap());
        let number = FIRST.wrapping_add(place as u32);
        let (from, to, sequence, acknowledged) =
            if is_outward { (ours, theirs, number.wrapping_sub(opens.into()), 0) } else { (theirs, ours, 0, number) };
        let segment = Segment { from, to, sequence, acknowledged, window: 99, ends: false, resets: false };
        let mut frame = segment.frame(payload.as_bytes()).unwrap();
        frame[47] |= u8::from(opens) << 1;
        frame
    }

    /// What passt is sent, and at which place.
    fn send(streams: &mut Streams, place: usize, payload: &str, opens: bool) -> Vec<(u32, String)> {
        let bytes = segment(true, place, payload, opens);
        let frame = Frame::parse(&bytes).unwrap();
        let passage = streams.outgoing(&frame, frame.tcp().unwrap().0, &|name| name == "a.test");
        let frames = passage.to_passt.iter().chain(passage.passes_as_it_is.then_some(&bytes));
        let frames = frames.map(|it| Frame::parse(it).unwrap()).filter(|it| !it.payload().is_empty());
        let place = |frame: &Frame| frame.tcp().unwrap().0.sequence_number().wrapping_sub(FIRST);
        frames.map(|it| (place(&it), String::from_utf8_lossy(it.payload()).into())).collect()
    }

    fn connected() -> Streams {
        let (mut streams, accepted) = (Streams::default(), segment(false, 0, "", true));
        send(&mut streams, 0, "", true);
        let frame = Frame::parse(&accepted).unwrap();
        streams.incoming(&frame, frame.tcp().unwrap().0);
        streams
    }

    #[test]
    fn passt_gets_only_the_bytes_that_were_read() {
        let (mut streams, bad, whole) = (connected(), GOOD.replace("a.test", "b.test"), [(0, GOOD.to_owned())]);
        assert_eq!(send(&mut streams, 20, &bad[20..], false), [], "after a gap");
        assert_eq!(send(&mut streams, 0, &GOOD[..25], false), []);
        assert_eq!(send(&mut streams, 20, &bad[20..], false), whole, "overlapping");
        assert_eq!(send(&mut streams, 0, &bad, false), whole, "sent again");
        assert_eq!(send(&mut streams, 25, &GOOD[25..], false), whole, "with what the box will not send again");
        assert_eq!(send(&mut streams, GOOD.len(), &bad, false), []);
        assert_eq!(streams.kept, 0);
    }

    #[test]
    fn a_second_syn_does_not_start_the_reading_anew() {
        let mut streams = connected();
        assert_eq!(send(&mut streams, 0, GOOD, false).len(), 1);
        send(&mut streams, GOOD.len(), "", true);
        assert_eq!(send(&mut streams, GOOD.len(), "SSH-2.0-x\r\n", false), []);
    }
}
