//! One TCP connection that may cross the gate.

use std::net::SocketAddr;

use cordon_log::schema::Testimony;

use super::address::{Ends, Way};
use super::reassembly::{Reassembly, Segment};
use crate::doubt::Doubt;
use crate::findings::Findings;
use crate::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Passage {
    /// The gate has not told of it, and may yet.
    Awaited,
    Open,
    Closed,
    /// Both its ends are in the box.
    Inside,
}

#[derive(Debug)]
pub(super) struct Flow {
    pub ends: Ends,
    /// Who is truly at the other end.
    pub peer: SocketAddr,
    pub passage: Passage,
    /// The inode of its socket in the box, once the recorder has seen that.
    pub socket: Option<u64>,
    /// How many sweeps in a row have found no process with the socket.
    pub idle_sweeps: u32,
    /// How many bytes the box had taken when it sent its FIN. Unless that came from a `shutdown`, they were all read:
    /// Linux resets a connection that is closed with any unread.
    pub taken: u64,
    pub may_be_shut_down: bool,
    /// By way.
    pub streams: [Stream; 2],
    pub reassemblies: [Option<Reassembly>; 2],
}

impl Flow {
    pub fn new(ends: Ends) -> Self {
        let (streams, reassemblies) = Default::default();
        Self {
            ends,
            peer: ends.peer,
            passage: Passage::Awaited,
            socket: None,
            idle_sweeps: 0,
            taken: 0,
            may_be_shut_down: false,
            streams,
            reassemblies,
        }
    }

    pub fn is_unused(&self) -> bool {
        self.streams.iter().all(Stream::is_unused)
    }

    pub fn see_segment(&mut self, way: Way, segment: &Segment) {
        let (stream, slot) = (&mut self.streams[way as usize], &mut self.reassemblies[way as usize]);
        if segment.opens && slot.is_none() {
            *slot = Some(Reassembly::new(segment.sequence));
        }
        if slot.as_mut().is_some_and(|reassembly| !reassembly.add(segment, |bytes| stream.see(bytes))) {
            stream.doubt.get_or_insert(Doubt::Overflow);
        }
        if let (Way::Out, Some(acknowledged), Some(inward)) = (way, segment.ends, &self.reassemblies[Way::In as usize])
        {
            self.taken = inward.offset_of(acknowledged).unwrap_or(0);
        }
        if segment.resets || self.reassemblies.iter().all(|it| it.as_ref().is_some_and(Reassembly::has_ended)) {
            self.passage = Passage::Closed;
        }
    }

    pub fn doubt(&mut self, doubt: Doubt) {
        for stream in &mut self.streams {
            stream.doubt.get_or_insert(doubt);
        }
    }

    /// A raw socket makes connections of which the recorder sees no socket.
    pub fn doubt_if_unclaimed(&mut self, doubt: Option<Doubt>) {
        if let Some(doubt) = doubt.filter(|_| self.socket.is_none()) {
            self.doubt(doubt);
        }
    }

    /// Says that no syscall is under way on its socket.
    pub fn expect_quiet(&mut self) {
        self.streams[Way::Out as usize].expect_claimed(u64::MAX);
        if self.socket.is_some() && !self.may_be_shut_down {
            self.streams[Way::In as usize].expect_claimed(self.taken);
        }
        if self.passage != Passage::Awaited {
            self.streams[Way::In as usize].expect_all_seen();
        }
    }

    pub fn report(&mut self, findings: &mut Findings) {
        for way in Way::BOTH {
            if let Some((doubt, testimony)) = self.streams[way as usize].take_verdict() {
                findings.add(way.subject(), doubt, Testimony { name: self.name(), ..testimony });
            }
        }
    }

    pub fn name(&self) -> Vec<u8> {
        format!("TCP {}", self.peer).into()
    }

    /// Gives its last verdicts.
    pub fn retire(&mut self, findings: &mut Findings) {
        self.expect_quiet();
        self.streams.iter_mut().for_each(Stream::end);
        self.report(findings);
        findings.totals.sent += self.streams[Way::Out as usize].seen();
        findings.totals.received += self.streams[Way::In as usize].seen();
    }
}
