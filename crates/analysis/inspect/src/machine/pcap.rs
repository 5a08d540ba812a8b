//! A guest's traffic as pcapng.

use std::io::Write;
use std::path::Path;

use cordon_base::{Context, Result};
use cordon_log::schema::machine::Step;
use pcap_file::DataLink;

use super::history::history;
use crate::capture::{Capture, Captured};
use crate::investigation::{Investigation, WorkMeter};

/// `place` names `out` in errors. These are the frames themselves, so nothing is replayed or made up.
pub fn write_pcap(investigation: Investigation, out: impl Write, place: &Path) -> Result<Captured> {
    let history = history(investigation)?;
    let mut capture = Capture::new(out, DataLink::ETHERNET).cannot_at("write", place)?;
    let mut meter = WorkMeter::new(investigation, "writing packets", history.end.event);
    for (number, event) in (1..=history.end.event).zip(investigation.recording.read()?) {
        let event = event?;
        meter.step(number)?;
        if let Some(Step::Sent(frame) | Step::Received(frame)) = event.machine_step()
            && history.withheld_frames.binary_search(&number).is_err()
        {
            capture.time = history.started.saturating_add(event.time);
            capture.add(frame).cannot_at("write", place)?;
        }
    }
    let packets = capture.finish().cannot_at("write", place)?;
    Ok(Captured::of(&history, history.connections().count(), packets, 0))
}
