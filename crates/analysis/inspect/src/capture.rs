//! Writing a pcapng file.

use std::error::Error;
use std::io::{self, Write};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

use crate::history::History;

/// What a finished capture holds, and what it lacks.
#[derive(Debug, Default)]
pub struct Captured {
    pub conversations: usize,
    pub packets: u64,
    /// Bytes that the kernel spliced between a socket and a pipe, which no program saw. They show as lost segments.
    pub unseen: u64,
    /// Bytes that were sent and did not leave the box. They are not in the capture.
    pub withheld: u64,
    /// As [`History::may_overstate_sent`].
    pub may_overstate: bool,
}

impl Captured {
    pub(crate) fn of(history: &History, conversations: usize, packets: u64, unseen: u64) -> Self {
        let withheld = history.connections().fold(0u64, |sum, (_, it)| sum.saturating_add(it.withheld));
        Self { conversations, packets, unseen, withheld, may_overstate: history.may_overstate_sent() }
    }
}

pub struct Capture<W: Write> {
    writer: PcapNgWriter<W>,
    /// Microseconds since 1970, for the next packets.
    pub time: u64,
    /// How many have been added.
    pub packets: u64,
}

impl<W: Write> Capture<W> {
    pub fn new(out: W, link: DataLink) -> io::Result<Self> {
        let mut writer = PcapNgWriter::new(out).map_err(as_io)?;
        writer.write_pcapng_block(InterfaceDescriptionBlock::new(link, 0)).map_err(as_io)?;
        Ok(Self { writer, time: 0, packets: 0 })
    }

    pub fn add(&mut self, packet: &[u8]) -> io::Result<()> {
        self.packets += 1;
        let (timestamp, original_len, data) = (Duration::from_micros(self.time), packet.len() as u32, packet.into());
        let block = EnhancedPacketBlock { interface_id: 0, timestamp, original_len, data, options: Vec::new() };
        self.writer.write_pcapng_block(block).map(drop).map_err(as_io)
    }

    /// Returns the number of packets.
    pub fn finish(self) -> io::Result<u64> {
        self.writer.into_inner().flush().map(|()| self.packets)
    }
}

/// Keeps the kind of any I/O error behind it, which tells a reader that has left from a disk that is full.
fn as_io(error: impl Error + Send + Sync + 'static) -> io::Error {
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    let kind = causes.find_map(|cause| cause.downcast_ref().map(io::Error::kind));
    kind.map_or_else(|| io::Error::other(error), io::Error::from)
}
