//! What watches over a run: the recorder, the guard and lockstep.
//!
//! Services are stored with these types. An unknown field is an error and not ignored, so that no change to them can ever
//! restart a service with less protection than it had. A change needs a new version in `stored`.

use std::path::PathBuf;
use std::time::Duration;

use cordon_base::os_text;
use serde::{Deserialize, Serialize};

use super::values::Choice;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Protection {
    pub record: Option<RecordSpec>,
    pub guard: Option<GuardSpec>,
    pub lockstep: Option<LockstepSpec>,
    /// The recorder and lockstep take every syscall from outside the process, with no agent.
    pub strict: bool,
    /// What follows an alarm of the guard's or of lockstep. `None` if the user has not said.
    pub on_alarm: Option<Response>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordSpec {
    pub cpu: Option<Cpu>,
    /// In bytes.
    pub max_log: Option<u64>,
    pub checkpoint_every: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuardSpec {
    pub mode: GuardMode,
    /// The longest time between audits.
    pub epoch: Duration,
}

impl GuardSpec {
    pub const DEFAULT_EPOCH: Duration = Duration::from_millis(200);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockstepSpec {
    pub variants: Variants,
    /// How long a variant may compute while another waits for it.
    pub window: Duration,
    pub signals: SignalDelivery,
}

impl LockstepSpec {
    pub const DEFAULT_WINDOW: Duration = Duration::from_secs(10);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Variants {
    /// This many of the command itself, each laid out differently.
    Copies(u8),
    /// One of each of these programs, by absolute path. The first is the leader.
    Builds(#[serde(with = "os_text::list")] Vec<PathBuf>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cpu {
    Native,
    Baseline,
}

impl Choice for Cpu {
    const ALL: &[(&str, Self, &str)] = &[
        ("native", Self::Native, "This machine's, less the instructions that cannot be recorded"),
        ("baseline", Self::Baseline, "Plain x86-64, so that the recording replays on any processor"),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GuardMode {
    Sync,
    BestEffort,
}

impl Choice for GuardMode {
    const ALL: &[(&str, Self, &str)] = &[
        ("sync", Self::Sync, "Output waits for an audit that began after it was written"),
        ("best-effort", Self::BestEffort, "Output waits for nothing, and some may leave before an alarm"),
    ];
}

impl From<GuardMode> for cordon_guard::Mode {
    fn from(mode: GuardMode) -> Self {
        match mode {
            GuardMode::Sync => Self::Sync,
            GuardMode::BestEffort => Self::BestEffort,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Response {
    #[default]
    Stop,
    Freeze,
    Restart,
    Rollback,
}

impl Choice for Response {
    const ALL: &[(&str, Self, &str)] = &[
        ("stop", Self::Stop, "Kill its processes"),
        ("freeze", Self::Freeze, "Keep its processes halted until `cordon stop`"),
        ("restart", Self::Restart, "Run the command again, on the box's files as they were when it started"),
        (
            "rollback",
            Self::Rollback,
            "Take a recorded machine's memory and disk back to the last clean audit, and carry on",
        ),
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignalDelivery {
    #[default]
    Sync,
    Calls,
}

impl Choice for SignalDelivery {
    const ALL: &[(&str, Self, &str)] = &[
        ("sync", Self::Sync, "Between the same two system calls, even in the midst of a computation"),
        ("calls", Self::Calls, "Only at a system call, for handlers that look at fast-changing state"),
    ];
}

/// What a new service is not to inherit from the one that it replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dropped {
    pub guard: bool,
    pub record: bool,
    pub variants: bool,
}

impl Protection {
    /// The options that ask for it, without their dashes.
    pub fn names(&self) -> Vec<&'static str> {
        let parts =
            [("record", self.record.is_some()), ("guard", self.guard.is_some()), ("variants", self.lockstep.is_some())];
        parts.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name).collect()
    }

    /// Whether the run has a log of which the program writes a part.
    pub(crate) fn wants_witnesses(&self) -> bool {
        self.record.is_some() && !self.strict
    }

    pub fn response(&self) -> Response {
        self.on_alarm.unwrap_or_default()
    }

    /// What is executed in place of the command's own program, if each variant has a build of its own.
    pub fn leading_build(&self) -> Option<&PathBuf> {
        match &self.lockstep.as_ref()?.variants {
            Variants::Builds(builds) => builds.first(),
            Variants::Copies(_) => None,
        }
    }

    pub fn can_raise_alarm(&self) -> bool {
        self.guard.is_some() || self.lockstep.is_some()
    }

    /// Takes from the `old` service each protection that this lacks and that is not `dropped`. Returns what to tell the
    /// user.
    pub fn inherit(&mut self, old: Self, dropped: Dropped) -> Option<String> {
        fn take<T>(own: &mut Option<T>, old: Option<T>, is_dropped: bool) -> bool {
            let is_taken = own.is_none() && old.is_some() && !is_dropped;
            if is_taken {
                *own = old;
            }
            is_taken
        }
        let guard = take(&mut self.guard, old.guard, dropped.guard);
        let record = take(&mut self.record, old.record, dropped.record);
        let variants = take(&mut self.lockstep, old.lockstep, dropped.variants);
        self.strict |= old.strict && (record || variants);
        if guard || variants {
            self.on_alarm = self.on_alarm.or(old.on_alarm);
        }

        let kept = [("guard", guard), ("record", record), ("variants", variants)];
        let flags = |prefix: &str| {
            let names = kept.iter().filter(|(_, is_kept)| *is_kept).map(|(name, _)| format!("--{prefix}{name}"));
            Vec::from_iter(names).join(", ")
        };
        (guard || record || variants)
            .then(|| format!("the service keeps the old one's {}; drop that with {}", flags(""), flags("no-")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lockstep(count: u8) -> Option<LockstepSpec> {
        Some(LockstepSpec { variants: Variants::Copies(count), window: Duration::MAX, signals: SignalDelivery::Sync })
    }

    #[test]
    fn a_service_inherits_each_protection_with_its_settings_unless_it_has_its_own_or_drops_it() {
        let record = Some(RecordSpec { max_log: Some(9), ..RecordSpec::default() });
        let old =
            Protection { record, guard: None, lockstep: lockstep(2), strict: true, on_alarm: Some(Response::Restart) };

        let mut bare = Protection::default();
        assert!(bare.inherit(old.clone(), Dropped::default()).unwrap().ends_with("--no-record, --no-variants"));
        assert_eq!(bare, old);

        let mut unrecorded = Protection::default();
        unrecorded.inherit(old.clone(), Dropped { record: true, ..Dropped::default() });
        assert_eq!(unrecorded, Protection { record: None, ..old.clone() });

        let own = Protection { lockstep: lockstep(3), ..Protection::default() };
        let mut kept = own.clone();
        assert_eq!(kept.inherit(old, Dropped { record: true, ..Dropped::default() }), None);
        assert_eq!(kept, own);
    }
}
