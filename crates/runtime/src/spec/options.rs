//! The options of `run` as a user gives them, and how they compile to a [`RunSpec`].

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_base::{Context, Diagnostic, ErrorKind, Result};
use cordon_boxfs::{check_pattern, is_own_directory, is_pattern, resolve_links};
use cordon_lockstep::MOST_VARIANTS;
use cordon_store::{BoxName, BoxOptions};
use cordon_supervisor::Removal;
use cordon_sys::command::CommandSpec;

use super::protection::{
    Cpu, Dropped, GuardMode, GuardSpec, LockstepSpec, Protection, RecordSpec, Response, SignalDelivery, Variants,
};
use super::run_spec::RunSpec;
use crate::Ui;

/// What one source says, be that the flags or a policy. Each field is the option of its name, and its default means that
/// the source is silent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunOptions {
    /// The options that a box remembers. Their paths may yet be relative.
    pub of_box: BoxOptions,
    /// `--box`.
    pub name: Option<BoxName>,
    pub rm: bool,
    pub detach: bool,
    pub tty: bool,
    pub record: bool,
    pub strict: bool,
    pub cpu: Option<Cpu>,
    pub max_log: Option<u64>,
    pub checkpoint_every: Option<Duration>,
    pub guard: Option<GuardMode>,
    pub epoch: Option<Duration>,
    pub on_alarm: Option<Response>,
    pub variants: Option<u8>,
    /// Each `--variant`.
    pub builds: Vec<PathBuf>,
    pub window: Option<Duration>,
    pub signals: Option<SignalDelivery>,
    /// `--no-guard`, `--no-record` and `--no-variants`.
    pub dropped: Dropped,
}

impl RunOptions {
    /// Returns these options with `newer` laid over them, as flags are over a policy.
    pub fn overridden_by(self, newer: Self) -> Result<Self> {
        let has_new_variants = newer.variants.is_some() || !newer.builds.is_empty();
        Ok(Self {
            of_box: with_absolute_paths(self.of_box)?.overridden_by(&with_absolute_paths(newer.of_box)?),
            name: newer.name.or(self.name),
            rm: newer.rm || self.rm,
            detach: newer.detach || self.detach,
            tty: newer.tty || self.tty,
            record: newer.record || self.record,
            strict: newer.strict || self.strict,
            cpu: newer.cpu.or(self.cpu),
            max_log: newer.max_log.or(self.max_log),
            checkpoint_every: newer.checkpoint_every.or(self.checkpoint_every),
            guard: newer.guard.or(self.guard),
            epoch: newer.epoch.or(self.epoch),
            on_alarm: newer.on_alarm.or(self.on_alarm),
            variants: if has_new_variants { newer.variants } else { self.variants },
            builds: if has_new_variants { newer.builds } else { self.builds },
            window: newer.window.or(self.window),
            signals: newer.signals.or(self.signals),
            dropped: Dropped {
                guard: newer.dropped.guard || self.dropped.guard,
                record: newer.dropped.record || self.dropped.record,
                variants: newer.dropped.variants || self.dropped.variants,
            },
        })
    }

    /// Checks the options against each other. The command is `argv`, with all that this process would pass on to it.
    pub fn compile(self, argv: Vec<OsString>, ui: &dyn Ui) -> Result<RunSpec> {
        self.check_companions()?;
        let protection = self.protection()?;
        let command = CommandSpec::inheriting(argv)?;
        let removal = match self {
            Self { rm: true, .. } => Removal::Always,
            // A recording or a log is worth keeping the box for.
            Self { name: None, detach: false, record: false, .. } => Removal::IfUnchanged,
            _ => Removal::Never,
        };
        let options = checked(self.of_box, ui)?;
        Ok(RunSpec {
            name: self.name,
            options,
            command,
            credentials: Vec::new(),
            removal,
            detach: self.detach,
            tty: self.tty,
            protection,
            dropped: self.dropped,
        })
    }

    /// Compiles the options of a command that runs nothing, such as `create`. Any that a box does not remember is refused,
    /// since the user would take it to be in force.
    pub fn compile_for_box(self, ui: &dyn Ui) -> Result<BoxOptions> {
        if self.has_options_of_a_run() {
            return Err(Diagnostic::new(
                "the policy or profile has options of a single run, such as `record` or the guard's `mode`, which a box does not remember",
                "give that to `cordon run`, and here one with box options alone",
            ));
        }
        checked(self.of_box, ui)
    }

    pub(super) fn has_options_of_a_run(&self) -> bool {
        Self { of_box: BoxOptions::default(), ..self.clone() } != Self::default()
    }

    /// Refuses an option that would have no effect, or that contradicts another.
    fn check_companions(&self) -> Result<()> {
        let has_guard = self.guard.is_some();
        let has_variants = self.variants.is_some() || !self.builds.is_empty();
        let needs = [
            ("--strict", self.strict, "--record or --variants", self.record || has_variants),
            ("--cpu", self.cpu.is_some(), "--record", self.record),
            ("--max-log", self.max_log.is_some(), "--record", self.record),
            ("--checkpoint-every", self.checkpoint_every.is_some(), "--record", self.record),
            ("--epoch", self.epoch.is_some(), "--guard", has_guard),
            ("--on-alarm", self.on_alarm.is_some(), "--guard or --variants", has_guard || has_variants),
            ("--window", self.window.is_some(), "--variants", has_variants),
            ("--signals", self.signals.is_some(), "--variants", has_variants),
            ("--tty", self.tty, "--detach", self.detach),
            ("--no-guard", self.dropped.guard, "--detach", self.detach),
            ("--no-record", self.dropped.record, "--detach", self.detach),
            ("--no-variants", self.dropped.variants, "--detach", self.detach),
        ];
        for (option, is_given, needed, is_met) in needs {
            if is_given && !is_met {
                return Err(usage(format!("{option} needs {needed}"), &format!("add that, or leave out {option}")));
            }
        }
        let conflicts = [
            ("--variants", "--variant", self.variants.is_some() && !self.builds.is_empty()),
            ("--no-guard", "--guard", self.dropped.guard && has_guard),
            ("--no-record", "--record", self.dropped.record && self.record),
            ("--no-variants", "--variants", self.dropped.variants && has_variants),
        ];
        match conflicts.iter().find(|(.., are_both_given)| *are_both_given) {
            Some((one, other, _)) => Err(usage(format!("{one} cannot be used with {other}"), "leave one of them out")),
            None => Ok(()),
        }
    }

    fn protection(&self) -> Result<Protection> {
        let record = RecordSpec { cpu: self.cpu, max_log: self.max_log, checkpoint_every: self.checkpoint_every };
        let epoch = self.epoch.unwrap_or(GuardSpec::DEFAULT_EPOCH);
        let window = self.window.unwrap_or(LockstepSpec::DEFAULT_WINDOW);
        let signals = self.signals.unwrap_or_default();
        Ok(Protection {
            record: self.record.then_some(record),
            guard: self.guard.map(|mode| GuardSpec { mode, epoch }),
            lockstep: self.variants()?.map(|variants| LockstepSpec { variants, window, signals }),
            strict: self.strict,
            on_alarm: self.on_alarm,
        })
    }

    fn variants(&self) -> Result<Option<Variants>> {
        match self.builds.len() {
            0 => Ok(self.variants.map(Variants::Copies)),
            1 => Err(usage("one --variant has nothing to be compared with".into(), "give it once for each build")),
            2..=MOST_VARIANTS => {
                // A service must find them again from any directory.
                let whole = |build: &PathBuf| std::path::absolute(build).cannot_at("find the variant", build);
                Ok(Some(Variants::Builds(self.builds.iter().map(whole).collect::<Result<_>>()?)))
            }
            _ => Err(usage(format!("there can be at most {MOST_VARIANTS} variants"), "give fewer")),
        }
    }
}

fn usage(cause: String, remedy: &str) -> Diagnostic {
    Diagnostic::new(cause, remedy).of_kind(ErrorKind::Usage)
}

/// Also expands a leading `~`, which a shell leaves alone in `--hide=~/x`.
pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    let at_home = path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    Ok(std::path::absolute(at_home.as_deref().unwrap_or(path)).cannot_at("find", path)?.components().collect())
}

fn with_absolute_paths(options: BoxOptions) -> Result<BoxOptions> {
    Ok(BoxOptions {
        hide: options.hide.iter().map(|path| absolute(path)).collect::<Result<_>>()?,
        expose: options.expose.iter().map(|path| absolute(path)).collect::<Result<_>>()?,
        discard: options.discard.iter().map(|path| absolute(path)).collect::<Result<_>>()?,
        pin: options.pin.iter().map(|path| absolute(path)).collect::<Result<_>>()?,
        ..options
    })
}

/// Returns the folder with its links resolved.
fn pinnable(path: &Path) -> Result<PathBuf> {
    let real = path.canonicalize().cannot_at("pin", path)?;
    let remedy = match real.parent() {
        None => "pin the folders that the box works in",
        Some(_) if is_own_directory(&real) => "a box has its own /dev, /proc, /run and /sys",
        Some(_) if !real.is_dir() => "only a folder can be pinned: name the one that holds it",
        Some(_) => return Ok(real),
    };
    Err(Diagnostic::new(format_args!("cannot pin {path:?}"), remedy))
}

/// Refuses what would not do what the user thinks, before a box remembers it.
fn checked(options: BoxOptions, ui: &dyn Ui) -> Result<BoxOptions> {
    let mut options = with_absolute_paths(options)?;
    options.display |= options.display_size.is_some();
    for path in &options.hide {
        let real = resolve_links(path);
        if real.parent().is_none() {
            return Err(Diagnostic::new(
                "cannot hide /: nothing would be left to run",
                "hide the folders that hold secrets",
            ));
        }
        if real.starts_with("/proc") || real.starts_with("/sys") {
            let remedy = "a box has its own /proc and /sys, which --hide does not alter";
            return Err(Diagnostic::new(format_args!("cannot hide {path:?}"), remedy));
        }
        if !is_pattern(path) && path.try_exists().is_ok_and(|exists| !exists) {
            ui.note(&format!("{path:?} does not exist; it will be hidden should it appear"));
        }
    }
    options.pin = options.pin.iter().map(|path| pinnable(path)).collect::<Result<_>>()?;
    let cwd = std::env::current_dir().unwrap_or_default();
    if let Some(path) = options.discard.iter().find(|path| cwd.starts_with(resolve_links(path))) {
        ui.note(&format!("the working directory is in {path:?}, whose changes are discarded"));
    }
    for pattern in options.hide.iter().chain(&options.expose).chain(&options.discard) {
        check_pattern(pattern)?;
    }
    Ok(options)
}
