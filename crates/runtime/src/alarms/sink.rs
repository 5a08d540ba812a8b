//! Where alarms are sent, besides the box's own store.

use cordon_alarm::Alarm;
use cordon_base::{OrLog, escape_line};
use cordon_log::schema::AlarmRecord;
use cordon_store::BoxName;
use cordon_supervisor::Notices;

/// Its methods are called on the thread of whatever found the fault, with the workload halted and its output held. They
/// must return promptly, and cannot fail: a sink that cannot deliver logs that, and the response goes ahead.
pub trait AlarmSink: Send + Sync {
    /// Takes something that the user should know, and that is no alarm. The workload is running.
    fn note(&self, _note: &str) {}

    /// Takes an alarm at once. It has no evidence yet.
    fn raised(&self, _alarm: &Alarm) {}

    /// Takes the same alarm with its evidence, once that is stored.
    fn completed(&self, _alarm: &Alarm) {}
}

/// Adds each alarm to the run's recording.
pub struct RecordingSink<F>(F);

impl<F: Fn(AlarmRecord) + Send + Sync> RecordingSink<F> {
    pub fn new(log: F) -> Self {
        Self(log)
    }
}

impl<F: Fn(AlarmRecord) + Send + Sync> AlarmSink for RecordingSink<F> {
    fn raised(&self, alarm: &Alarm) {
        let json = serde_json::to_vec(alarm).or_log("encode an alarm").unwrap_or_default();
        self.0(AlarmRecord { scanner: alarm.scanner.clone(), summary: alarm.summary.clone(), pid: alarm.pid, json });
    }
}

/// Tells the service's log at once, for a run that may go on for long afterwards.
pub struct ServiceLogSink {
    pub notices: Notices,
    pub of_box: BoxName,
    /// Whether an alarm leaves the run going. Otherwise its end announces the alarm.
    pub survives_alarms: bool,
}

impl AlarmSink for ServiceLogSink {
    fn note(&self, note: &str) {
        self.notices.log(note.into());
    }

    fn completed(&self, alarm: &Alarm) {
        if self.survives_alarms {
            self.notices.log(announcement(alarm, &self.of_box));
        }
    }
}

/// An alarm in two lines. It quotes nothing that was withheld.
pub fn announcement(alarm: &Alarm, of_box: &BoxName) -> String {
    let (scanner, summary) = (escape_line(alarm.scanner.as_bytes()), escape_line(alarm.summary.as_bytes()));
    format!("alarm ({scanner}){}: {summary}\nsee `cordon report {of_box}`", whose(alarm))
}

/// Names the process at fault as the end of a phrase, or is empty if the alarm is about none.
pub fn whose(alarm: &Alarm) -> String {
    if alarm.program.is_empty() || alarm.scanner == "output" {
        return String::new();
    }
    format!(" in {}, pid {}", escape_line(alarm.program.as_bytes()), alarm.pid)
}
