//! A [`RunSpec`] as it is stored for `start` and `restore`: in a box's `service.json`, and in each snapshot of a machine.

use std::path::PathBuf;
use std::time::Duration;

use cordon_base::{Context, Diagnostic, ErrorKind, Result, os_text};
use cordon_store::{LockedBox, StoredBox};
use cordon_supervisor::{Removal, SERVICE_FILE};
use cordon_sys::command::CommandSpec;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::protection::{
    Cpu, GuardMode, GuardSpec, LockstepSpec, Protection, RecordSpec, Response, SignalDelivery, Variants,
};
use super::run_spec::RunSpec;

/// Reads the run that was last started as a box's service, if there was one.
pub fn load(stored: &StoredBox) -> Result<Option<RunSpec>> {
    let read = |json| decode(json).map_err(|error| error.because_of(format_args!("box \"{}\"", stored.name())));
    stored.read(SERVICE_FILE)?.map(read).transpose()
}

/// The file in a box's directory that holds the protection of its latest run.
const RUNNING_FILE: &str = "protection.json";

/// Notes the protection that a box is starting with. It means nothing once the box has stopped, and so is not synced.
pub(crate) fn note_protection(locked: &LockedBox, protection: &Protection) -> Result<()> {
    let path = locked.path().join(RUNNING_FILE);
    std::fs::write(&path, serde_json::to_vec(protection)?).cannot_at("write", &path)
}

pub(crate) fn running_protection(stored: &StoredBox) -> Result<Option<Protection>> {
    stored.read(RUNNING_FILE)
}

/// Returns what is stored of `spec`. Its credentials are left out, and so is all that the box remembers by itself.
pub fn encode(spec: &RunSpec) -> Result<Value> {
    let mut command = spec.command.clone();
    for name in &spec.credentials {
        command.unset(name.as_ref());
    }
    let (credentials, protection) = (spec.credentials.clone(), spec.protection.clone());
    Ok(serde_json::to_value(Version2 { version: RunSpec::VERSION, command, credentials, protection, tty: spec.tty })?)
}

/// Reads any version.
pub fn decode(json: Value) -> Result<RunSpec> {
    let read = match json.get("version").map(Value::as_u64) {
        None => serde_json::from_value(json).map(Version1::migrate),
        Some(Some(version)) if version > RunSpec::VERSION => {
            let error = Diagnostic::new("its service was stored by a newer cordon", "upgrade cordon");
            return Err(error.of_kind(ErrorKind::TooNew));
        }
        Some(_) => serde_json::from_value(json),
    };
    let Version2 { command, credentials, protection, tty, .. } = read.map_err(|error| {
        let remedy =
            format_args!("remove {SERVICE_FILE} from its folder, and start the service with `cordon run --detach`");
        Diagnostic::new(format_args!("its service is damaged: {error}"), remedy)
    })?;
    // The box outlives it even if it was first run with --rm, since it must then hold an alarm, or what a crash left.
    Ok(RunSpec { command, credentials, protection, tty, detach: true, removal: Removal::Never, ..RunSpec::default() })
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Version2 {
    version: u64,
    command: CommandSpec,
    credentials: Vec<String>,
    protection: Protection,
    #[serde(default)]
    tty: bool,
}

/// Version 1 has no number, and holds the command line's flags.
#[derive(Deserialize)]
struct Version1 {
    launch: CommandSpec,
    #[serde(default)]
    flags: Flags1,
    #[serde(default)]
    credentials: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Flags1 {
    record: bool,
    strict: bool,
    cpu: Option<Cpu>,
    max_log: Option<u64>,
    checkpoint_every: Option<Duration>,
    guard: Option<GuardMode>,
    epoch: Option<Duration>,
    on_alarm: Option<Response>,
    variants: Option<u8>,
    #[serde(with = "os_text::list")]
    builds: Vec<PathBuf>,
    window: Option<Duration>,
    signals: Option<Signals1>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Signals1 {
    Sync,
    Calls,
    /// A mode that raised false alarms, and was never documented. It becomes the default.
    Unsynchronised,
}

impl Version1 {
    fn migrate(self) -> Version2 {
        let flags = self.flags;
        let record = RecordSpec { cpu: flags.cpu, max_log: flags.max_log, checkpoint_every: flags.checkpoint_every };
        let epoch = flags.epoch.unwrap_or(GuardSpec::DEFAULT_EPOCH);
        let window = flags.window.unwrap_or(LockstepSpec::DEFAULT_WINDOW);
        let variants = match flags.variants {
            Some(count) => Some(Variants::Copies(count)),
            None => (!flags.builds.is_empty()).then_some(Variants::Builds(flags.builds)),
        };
        let signals = match flags.signals {
            Some(Signals1::Calls) => SignalDelivery::Calls,
            Some(Signals1::Sync | Signals1::Unsynchronised) | None => SignalDelivery::Sync,
        };
        let protection = Protection {
            record: flags.record.then_some(record),
            guard: flags.guard.map(|mode| GuardSpec { mode, epoch }),
            lockstep: variants.map(|variants| LockstepSpec { variants, window, signals }),
            strict: flags.strict,
            on_alarm: flags.on_alarm,
        };
        Version2 { version: 2, command: self.launch, credentials: self.credentials, protection, tty: false }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const VERSION: u64 = RunSpec::VERSION;

    /// The services in `tests/release/stored` were written by the releases themselves. `make-services` there has their flags.
    fn stored(path: &str) -> Value {
        let path = format!("{}/../../tests/release/stored/services/{path}.json", env!("CARGO_MANIFEST_DIR"));
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    }

    #[test]
    fn every_version_gives_the_protection_that_was_asked_for() {
        let guarded = Protection {
            record: Some(RecordSpec {
                cpu: Some(Cpu::Baseline),
                max_log: Some(1 << 30),
                checkpoint_every: Some(Duration::from_secs(7)),
            }),
            guard: Some(GuardSpec { mode: GuardMode::BestEffort, epoch: Duration::from_millis(50) }),
            lockstep: None,
            strict: true,
            on_alarm: Some(Response::Restart),
        };
        let builds = Variants::Builds(vec!["/bin/sh".into(), "/bin/sh".into()]);
        let lockstep =
            LockstepSpec { variants: builds, window: Duration::from_secs(3), signals: SignalDelivery::Calls };
        let in_lockstep = Protection { lockstep: Some(lockstep), ..Protection::default() };
        for version in 1..=VERSION {
            for (name, expected) in
                [("plain", &Protection::default()), ("guarded", &guarded), ("lockstep", &in_lockstep)]
            {
                let service = decode(stored(&format!("{version}/{name}"))).unwrap();
                assert_eq!(&service.protection, expected, "{version}/{name}");
                assert_eq!(encode(&service).unwrap()["protection"], stored(&format!("{VERSION}/{name}"))["protection"]);
            }
        }
    }

    #[test]
    fn what_is_not_understood_is_refused_and_never_left_out() {
        let changed = |name, change: fn(&mut Value)| {
            let mut json = stored(name);
            change(&mut json);
            decode(json).unwrap_err()
        };
        assert_eq!(changed("2/plain", |json| json["version"] = json!(VERSION + 1)).kind, ErrorKind::TooNew);
        assert!(changed("2/plain", |json| json["protection"]["guards"] = json!({})).cause.contains("guards"));
        assert!(changed("2/guarded", |json| json["protection"] = Value::Null).cause.contains("damaged"));
        assert!(changed("1/guarded", |json| json["flags"]["guard"] = json!("strict")).cause.contains("damaged"));
    }
}
