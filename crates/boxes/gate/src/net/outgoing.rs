//! Frames that wait for inspection, with the bytes of each flow put back in order for it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::delay_queue::{DelayQueue, Segment};
use super::frame::Frame;
use crate::hold::{self, Destination, FlowTail, HeldPiece, Inspector};

/// A batch ends at this many frames.
const BATCH: usize = 64;
/// Beyond this many flows, all are forgotten.
const MAX_FLOWS: usize = 1 << 14;

pub(super) struct HeldFrames {
    inspector: Arc<dyn Inspector>,
    waiting: Vec<HeldPiece<Segment>>,
    delay_queue: DelayQueue,
    flows: HashMap<(SocketAddr, SocketAddr), Flow>,
}

#[derive(Default)]
struct Flow {
    /// For TCP, the number of the byte that follows the tail.
    next: Option<u32>,
    tail: FlowTail,
}

impl HeldFrames {
    pub fn new(inspector: Arc<dyn Inspector>) -> Self {
        Self { inspector, waiting: Vec::new(), delay_queue: DelayQueue::default(), flows: HashMap::new() }
    }

    /// Returns whether the batch has room for another.
    pub fn add(&mut self, bytes: &[u8]) -> bool {
        if let Some(frame) = Frame::parse(bytes)
            && let known = self.next_of(&frame)
            && let Some(before) = self.bytes_before(&frame)
        {
            let label = self.segment(&frame, bytes, known);
            let destination = Destination::Outbound(frame.destination);
            self.waiting.push(HeldPiece { destination, before, bytes: frame.payload().to_vec(), label });
        }
        self.waiting.len() < BATCH
    }

    fn next_of(&self, frame: &Frame) -> Option<u32> {
        self.flows.get(&(frame.source, frame.destination))?.next
    }

    /// `known` is how far the flow had got before this frame.
    fn segment(&self, frame: &Frame, bytes: &[u8], known: Option<u32>) -> Segment {
        let new = match (known, self.next_of(frame)) {
            (Some(known), Some(next)) => next.wrapping_sub(known) as usize,
            (None, Some(_)) => frame.payload().len(),
            (_, None) => 0,
        };
        let flow = self.flows.get(&(frame.source, frame.destination)).filter(|_| new > 0);
        Segment::new(frame, bytes, new, flow.and_then(|flow| self.inspector.partial_match(flow.tail.bytes())))
    }

    /// Returns the bytes of the flow that came before this frame's. A segment that comes after a gap gets `None` and is
    /// dropped, so that text cannot hide at the seam; its sender will send it again.
    fn bytes_before(&mut self, frame: &Frame) -> Option<Vec<u8>> {
        let (payload, ends) = (frame.payload(), (frame.source, frame.destination));
        if frame.tcp().is_some_and(|(tcp, _)| tcp.syn()) {
            self.flows.remove(&ends);
        }
        if payload.is_empty() || self.inspector.lookbehind() == 0 {
            return Some(Vec::new());
        }
        if self.flows.len() >= MAX_FLOWS {
            self.flows.clear();
        }
        let flow = self.flows.entry(ends).or_default();
        let Some(start) = frame.tcp().map(|(tcp, _)| tcp.sequence_number().wrapping_add(tcp.syn().into())) else {
            return Some(flow.tail.advance(payload, &*self.inspector));
        };
        let repeated = usize::try_from(flow.next.unwrap_or(start).wrapping_sub(start) as i32).ok()?;
        let Some(new) = payload.get(repeated..).filter(|new| !new.is_empty()) else { return Some(Vec::new()) };
        flow.next = Some(start.wrapping_add(payload.len() as u32));
        let mut before = flow.tail.advance(new, &*self.inspector);
        before.truncate(before.len().saturating_sub(repeated));
        Some(before)
    }

    /// Has the batch inspected, and returns the frames that may leave.
    pub fn release(&mut self) -> impl Iterator<Item = Vec<u8>> + use<> {
        let mut leaving = Vec::new();
        for piece in hold::admitted(&mut self.waiting, &*self.inspector) {
            self.delay_queue.pass(piece.label, &mut leaving);
        }
        let overdue = self.delay_queue.take_overdue();
        // There may have been an alarm since they were admitted.
        if !overdue.is_empty() && self.inspector.admit(&[]) {
            leaving.extend(overdue);
        }
        leaving.into_iter()
    }

    /// Returns how soon it has frames to release even if no more come.
    pub fn pause(&self) -> Option<Duration> {
        self.delay_queue.pause()
    }
}
