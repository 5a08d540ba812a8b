//! The alarms that a log holds.

use cordon_alarm::Alarm;
use cordon_base::{OrLog, Result};
use cordon_log::schema::Fact;

use crate::culprit;
use crate::replayer::Opened;

/// Whether [`crate::Replayer::find_culprit`] has anything to add. This can be asked without the recording.
pub fn needs_culprit(alarm: &Alarm) -> bool {
    culprit::is_wanted(alarm) || cordon_guest_guard::culprit::is_wanted(alarm)
}

/// Reads no further than the `most`th.
pub fn logged(opened: &Opened, most: usize) -> Result<Vec<Alarm>> {
    let (mut reader, mut alarms) = (opened.recording.read()?, Vec::new());
    while alarms.len() < most
        && let Some(event) = reader.next_event()?
    {
        let Some(Fact::Alarm(record)) = event.facts().find(|fact| matches!(fact, Fact::Alarm(_))) else { continue };
        // The record's own fields still say what matters most.
        let details: Alarm = serde_json::from_slice(&record.json).or_log("read a logged alarm").unwrap_or_default();
        alarms.push(Alarm {
            scanner: record.scanner.clone(),
            summary: record.summary.clone(),
            pid: record.pid,
            recording: Some(opened.name.clone()),
            evidence: Vec::new(),
            ..details
        });
    }
    Ok(alarms)
}
