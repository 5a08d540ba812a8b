//! Workarounds for faults of older builds of passt, such as Debian 12's, made by editing TCP segments on the wire.
//!
//! All but [`HalfClosed`] are harmless to a passt without the fault, and are always on. That one is used unless
//! [`passt_probe`](super::passt_probe) shows that there is no need.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use etherparse::TcpSlice;

use super::frame::{Frame, Segment};

const ACKNOWLEDGED: Range<usize> = 8..12;
const FLAGS: Range<usize> = 12..14;
const WINDOW: Range<usize> = 14..16;
const CHECKSUM: Range<usize> = 16..18;
const MAX_CONNECTIONS: usize = 1 << 12;
const RST: u16 = 0x04;
const ACK: u16 = 0x10;

/// passt ignores a window that shrinks by under 1%, and so sends beyond it. Recent kernels drop such a segment, passt
/// never sends it again, and a download hangs. So it is told of a window that is a little smaller.
pub(super) fn understate_window(segment: &mut [u8]) {
    // passt checks no checksum, and the box's kernel has left this one for a network card to finish.
    set(segment, WINDOW, understated(get(segment, WINDOW)));
}

fn understated(window: u16) -> u16 {
    window - window / 64
}

/// passt refuses a connection with a reset that lacks the ACK flag. The box's kernel ignores that, and tries for
/// minutes.
pub(super) fn acknowledge_in_reset(segment: &mut [u8]) {
    let flags = get(segment, FLAGS);
    if flags & (RST | ACK) == RST {
        let (sum, carry) = (!get(segment, CHECKSUM)).overflowing_add(ACK);
        set(segment, FLAGS, flags | ACK);
        set(segment, CHECKSUM, !(sum + u16::from(carry)));
    }
}

/// When its socket is full, passt drops frames. It sends them again on a duplicate ACK, but never of its own accord, so
/// a loss at the end of a burst hangs the connection. So after heavy traffic, each connection that has fallen silent
/// repeats its last ACK.
#[derive(Default)]
pub(super) struct AckRepeater {
    /// By the box's address and the peer's.
    connections: HashMap<(SocketAddr, SocketAddr), Connection>,
    /// `None` while nothing can fall due.
    next_round: Option<Instant>,
}

#[derive(Default)]
struct Connection {
    /// The sequence number, acknowledgement and window that the box last sent.
    last: Option<(u32, u32, u16)>,
    spoke: bool,
    may_have_lost: bool,
}

impl AckRepeater {
    const INTERVAL: Duration = Duration::from_millis(100);
    /// Fewer bytes than this in an interval cannot have filled a socket.
    const HEAVY: usize = 64 << 10;

    /// Notes a segment that the box has sent.
    pub fn note(&mut self, frame: &Frame, tcp: &TcpSlice) {
        let key = (frame.source, frame.destination);
        if tcp.fin() || tcp.rst() {
            self.connections.remove(&key);
        } else if tcp.syn() {
            // Connections that the peer reset are never heard of again.
            if self.connections.len() >= MAX_CONNECTIONS {
                self.connections.retain(|_, connection| connection.spoke && connection.last.is_some());
            }
            self.connections.insert(key, Connection::default());
        } else if let Some(connection) = self.connections.get_mut(&key) {
            connection.last = Some((
                tcp.sequence_number().wrapping_add(tcp.payload().len() as u32),
                tcp.acknowledgment_number(),
                understated(tcp.window_size()),
            ));
            connection.spoke = true;
            self.next_round.get_or_insert_with(|| Instant::now() + Self::INTERVAL);
        }
    }

    /// Returns how long it is until [`Self::due`] may have something.
    pub fn pause(&self) -> Option<Duration> {
        self.next_round.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Returns the frames to send now. `received` counts the bytes from passt since the last round.
    pub fn due(&mut self, received: &AtomicUsize) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        if self.next_round.take_if(|at| *at <= Instant::now()).is_none() {
            return frames;
        }
        let was_heavy = received.swap(0, Ordering::Relaxed) >= Self::HEAVY;
        for (&(from, to), connection) in &mut self.connections {
            let spoke = std::mem::take(&mut connection.spoke);
            if !spoke
                && connection.may_have_lost
                && let Some((sequence, acknowledged, window)) = connection.last
            {
                frames.extend(
                    Segment { from, to, sequence, acknowledged, window, ends: false, resets: false }.frame(&[]),
                );
            }
            connection.may_have_lost = was_heavy || spoke && connection.may_have_lost;
            if connection.may_have_lost {
                self.next_round.get_or_insert_with(|| Instant::now() + Self::INTERVAL);
            }
        }
        frames
    }
}

/// Once the box has sent its FIN, passt takes note of acknowledgements but keeps the bytes, and so sends them again as
/// if they were new. Kept from those acknowledgements, it stalls after one window, which is better than corrupting.
#[derive(Default)]
pub(super) struct HalfClosed(HashMap<(SocketAddr, SocketAddr), (u32, Instant)>);

impl HalfClosed {
    /// Notes a segment that the box has sent. If it acknowledges bytes that came after the box's FIN, returns the
    /// acknowledgement that a passt with the fault is to see instead.
    pub fn outgoing(&mut self, frame: &Frame, tcp: &TcpSlice) -> Option<u32> {
        let key = (frame.source, frame.destination);
        if tcp.syn() || tcp.rst() {
            self.0.remove(&key);
        } else if tcp.fin() {
            // Connections that the peer closed first are never heard of again.
            if self.0.len() >= MAX_CONNECTIONS {
                let oldest = self.0.iter().min_by_key(|(_, (_, since))| *since).map(|(key, _)| *key);
                if let Some(oldest) = oldest {
                    self.0.remove(&oldest);
                }
            }
            self.0.entry(key).or_insert((tcp.acknowledgment_number(), Instant::now()));
        }
        self.0.get(&key).map(|(frozen, _)| *frozen).filter(|frozen| *frozen != tcp.acknowledgment_number())
    }

    pub fn incoming(&mut self, frame: &Frame, tcp: &TcpSlice) {
        if tcp.fin() || tcp.rst() {
            self.0.remove(&(frame.destination, frame.source));
        }
    }
}

pub(super) fn set_acknowledged(segment: &mut [u8], number: u32) {
    segment[ACKNOWLEDGED].copy_from_slice(&number.to_be_bytes());
}

fn get(segment: &[u8], field: Range<usize>) -> u16 {
    u16::from_be_bytes([segment[field.start], segment[field.start + 1]])
}

fn set(segment: &mut [u8], field: Range<usize>, value: u16) {
    segment[field].copy_from_slice(&value.to_be_bytes());
}
