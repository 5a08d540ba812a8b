//! Ending the connections of a machine that has been taken back in time.
//!
//! The guest's acknowledgement of whatever harmed it was withheld, so the sender would send that again.

use std::collections::HashSet;
use std::net::SocketAddr;

use super::frame::Frame;

/// At least this many of the connections that last brought data are remembered.
const REMEMBERED: usize = 1 << 12;

type Flow = (SocketAddr, SocketAddr);

/// Sees each frame on its way to the guest, and remembers which connections have brought data.
#[derive(Default)]
pub struct Quarantine {
    /// The connections that have brought data, in two generations of which the first is the newer.
    recent: [HashSet<Flow>; 2],
    /// The connections that each of the last two rollbacks ended, not counting those that ended none.
    ended: [HashSet<Flow>; 2],
}

impl Quarantine {
    pub fn end_connections(&mut self) {
        let flows = HashSet::from_iter(std::mem::take(&mut self.recent).into_iter().flatten());
        if !flows.is_empty() {
            self.ended = [flows, std::mem::take(&mut self.ended[0])];
        }
    }

    /// If the frame is of a connection that has been ended, the resets to send in its place: to the guest, and back.
    pub fn screen(&mut self, frame: &[u8]) -> Option<[Vec<u8>; 2]> {
        let frame = Frame::parse(frame)?;
        let ((tcp, _), flow) = (frame.tcp()?, (frame.source, frame.destination));
        if tcp.syn() {
            for flows in &mut self.ended {
                flows.remove(&flow);
            }
        } else if !tcp.rst() && self.ended.iter().any(|flows| flows.contains(&flow)) {
            return frame.resets();
        }
        if !tcp.payload().is_empty() && self.recent[0].insert(flow) && self.recent[0].len() == REMEMBERED {
            self.recent = [HashSet::new(), std::mem::take(&mut self.recent[0])];
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    fn segment(port: u16, data: &[u8]) -> Vec<u8> {
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([203, 0, 113, 7], [192, 0, 0, 2], 64);
        let (tcp, mut frame) = (ip.tcp(port, 80, 1000, 512), Vec::new());
        if data.is_empty() { tcp.syn() } else { tcp.ack(2000) }.write(&mut frame, data).map(|()| frame).unwrap()
    }

    #[test]
    fn only_a_connection_that_had_brought_data_is_reset() {
        let mut quarantine = Quarantine::default();
        assert_eq!([segment(1, b"harm"), segment(2, b"")].map(|it| quarantine.screen(&it)), [None, None]);
        quarantine.end_connections();
        quarantine.end_connections();
        let resets = quarantine.screen(&segment(1, b"harm")).unwrap().map(|bytes| {
            let frame = Frame::parse(&bytes).unwrap();
            frame.tcp().map(|(tcp, _)| (tcp.rst(), tcp.destination_port(), tcp.sequence_number(), tcp.payload().len()))
        });
        assert_eq!(resets, [Some((true, 80, 1000, 0)), Some((true, 1, 2000, 0))]);
        let later = [segment(2, b"first"), segment(1, b""), segment(1, b"anew")];
        assert_eq!(later.map(|it| quarantine.screen(&it)), [None, None, None]);
    }
}
