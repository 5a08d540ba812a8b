//! Getting a command into a box, whatever state the box is in.

use cordon_base::{Context, Diagnostic, ErrorKind, OrLog, Result, escape};
use cordon_gate::stdio::{has_terminal, named_descriptors};
use cordon_machine::Machine;
use cordon_store::{BoxName, BoxOptions, GuardRules, Home, LockedBox, Snapshots, State, StoredBox};
use cordon_supervisor::{Client, Ending, Job, Removal, Service, Started};
use cordon_sys::sealed;

use crate::alarms::AlarmStore;
use crate::attach::callers_size;
use crate::kind::Start;
use crate::spec::{Protection, RunSpec, policy, profiles, stored};
use crate::{Ui, credentials, foreground, kind_of, lifecycle, machine, network, prompt};

/// How a run went.
pub struct Ran {
    pub name: BoxName,
    /// `None` if the command is running as the box's service.
    pub ending: Option<Ending>,
    /// What the command could not see that the user may have meant it to.
    pub withheld: Vec<String>,
}

/// Runs `spec` in its box, which is made, started or joined as need be. In the foreground, this process stands in for the
/// command until that has ended. It must have one thread.
pub fn run(home: &Home, spec: RunSpec, ui: &dyn Ui) -> Result<Ran> {
    let must_be_empty = spec.removal == Removal::Always;
    run_in(home, spec, must_be_empty, None, ui)
}

/// As [`run`], in a box that was made and filled for this run alone, and that goes with it. A machine resumes `snapshot`.
pub fn run_once(home: &Home, spec: RunSpec, snapshot: Option<&BoxName>, ui: &dyn Ui) -> Result<Ran> {
    run_in(home, RunSpec { removal: Removal::Always, ..spec }, false, snapshot, ui)
}

fn run_in(home: &Home, mut spec: RunSpec, must_be_empty: bool, snapshot: Option<&BoxName>, ui: &dyn Ui) -> Result<Ran> {
    if let Some(named) = named_descriptors(&spec.command.argv)?.first().filter(|_| spec.detach) {
        let cause = format_args!("a service cannot be given /dev/fd/{}, which ends with this command", named.number);
        return Err(Diagnostic::new(cause, "name a file instead"));
    }
    let mut withheld = Vec::from_iter(complete(home, &mut spec, ui)?);
    let job = Job { command: spec.command.clone(), removal: spec.removal };
    let start = Start { job: Some(&job), protection: &spec.protection, snapshot };
    let entry =
        Entry { home, options: credentials::without_credentials(spec.options.clone()), start, must_be_empty, ui };
    let started = entry.enter(spec.name.as_ref())?;
    withheld.extend(started.withheld);
    let ending = if spec.detach {
        started.client.serve(Some(service_of(job, &spec, started.client.name())?))?
    } else {
        let mut job = job;
        if has_terminal() {
            prompt::mark(&mut job.command, started.client.name().as_str());
        }
        Some(foreground::attend(&started.client, &job, spec.protection.wants_witnesses(), ui)?)
    };
    Ok(Ran { name: started.client.name().clone(), ending, withheld })
}

fn service_of(mut job: Job, spec: &RunSpec, name: &BoxName) -> Result<Service> {
    if spec.tty {
        prompt::mark(&mut job.command, name.as_str());
        if job.command.variable("TERM").is_none_or(|kind| kind == "dumb") {
            job.command.set("TERM".as_ref(), "xterm-256color".as_ref());
        }
    }
    Ok(Service { job, terminal: spec.tty.then(callers_size), definition: stored::encode(spec)? })
}

/// Fills in what depends on the box: the protection that a service inherits, and the variables that the command gets.
/// Returns a note on the credentials that it does not get.
fn complete(home: &Home, spec: &mut RunSpec, ui: &dyn Ui) -> Result<Option<String>> {
    let existing = match &spec.name {
        Some(name) => open_if_there(home, name)?,
        None => None,
    };
    if existing.is_none() {
        spec.options = profiles::over_default(std::mem::take(&mut spec.options), ui)?;
    }
    let remembered = existing.as_ref().map_or_else(BoxOptions::default, |it| it.options().clone());
    kind_of(&remembered).check_options(&spec.options)?;
    let options = remembered.overridden_by(&spec.options);
    prepare_to_start(&options)?;
    if let Some(existing) = existing.as_ref().filter(|_| spec.detach)
        && let Some(old) = stored::load(existing)?
        && let Some(note) = spec.protection.inherit(old.protection, spec.dropped)
    {
        ui.note(&note);
    }
    if let Some(build) = spec.protection.leading_build() {
        spec.command.program = build.into();
    }
    network::keys::withhold(&mut spec.command, &options, &spec.options)?;
    let filtered = credentials::filter(&mut spec.command, &options.env);
    spec.credentials = filtered.passed;
    Ok(filtered.note)
}

/// Runs a box's service again or, if it has none, keeps the box running. Returns an ending only if the service could not
/// be started.
pub fn start(stored: &StoredBox, ui: &dyn Ui) -> Result<Option<Ending>> {
    let name = stored.name();
    prepare_to_start(stored.options())?;
    let locked = match stored.lock() {
        Err(Diagnostic { kind: ErrorKind::Running, .. }) if stored.state() == State::Suspended => {
            let remedy = format_args!("wake it with `cordon resume {name}`");
            return Err(Diagnostic::new(format_args!("box \"{name}\" is suspended"), remedy));
        }
        Err(Diagnostic { kind: ErrorKind::Running, .. }) => {
            ui.note(&format!("box \"{name}\" is already running"));
            return Ok(None);
        }
        locked => locked?,
    };
    let service = StoredService::new(stored::load(&locked)?, name)?;
    service.start(locked, None, ui)
}

/// Takes a box's files back to a snapshot and starts its service again, or lets a machine run on from one. Returns as
/// [`start`] does. All that can be checked comes before the stop, so that nothing is lost over a snapshot that cannot be
/// used.
pub fn restore(stored: &StoredBox, tag: &BoxName, ui: &dyn Ui) -> Result<Option<Ending>> {
    if stored.options().machine {
        return restore_machine(stored, tag, ui);
    }
    prepare_to_start(stored.options())?;
    let snapshots = Snapshots::lock(stored)?;
    snapshots.check(tag)?;
    let service = StoredService::new(stored::load(stored)?, stored.name())?;
    lifecycle::stop(stored, std::time::Duration::ZERO, ui)?;
    let locked = stored.lock()?;
    locked.restore(&snapshots, tag)?;
    drop(snapshots);
    if service.service.is_some() { service.start(locked, None, ui) } else { Ok(None) }
}

fn restore_machine(stored: &StoredBox, tag: &BoxName, ui: &dyn Ui) -> Result<Option<Ending>> {
    let machine = Machine::of(stored.path());
    let snapshot = machine.snapshot(tag)?;
    snapshot.state.check(&machine::tools()?.0)?;
    stored.check_owner()?;
    let spec = snapshot.service.clone().map(stored::decode).transpose();
    let service =
        StoredService::new(spec.map_err(|error| error.because_of(format_args!("snapshot \"{tag}\"")))?, stored.name())?;
    lifecycle::stop(stored, std::time::Duration::ZERO, ui)?;
    let locked = stored.lock()?;
    machine.restore_disk(&snapshot)?;
    service.start(locked, Some(tag), ui)
}

/// A stored service, or the lack of one, ready to start again.
#[derive(Default)]
struct StoredService {
    service: Option<Service>,
    protection: Protection,
}

impl StoredService {
    fn new(spec: Option<RunSpec>, name: &BoxName) -> Result<Self> {
        let Some(spec) = spec else { return Ok(Self::default()) };
        let job = Job { command: credentials::supply(&spec)?, removal: spec.removal };
        Ok(Self { service: Some(service_of(job, &spec, name)?), protection: spec.protection })
    }

    fn start(self, locked: LockedBox, snapshot: Option<&BoxName>, ui: &dyn Ui) -> Result<Option<Ending>> {
        let job = self.service.as_ref().map(|service| &service.job);
        let started = start_supervisor(locked, Start { job, protection: &self.protection, snapshot }, ui)?;
        for note in &started.withheld {
            ui.note(note);
        }
        started.client.serve(self.service)
    }
}

fn start_supervisor(locked: LockedBox, start: Start, ui: &dyn Ui) -> Result<Started> {
    if locked.options().guard != GuardRules::default() && start.protection.guard.is_none() {
        ui.note("the policy's [guard] table is not enforced in this run\nadd --guard to enforce it");
    }
    stored::note_protection(&locked, start.protection).or_log("note the box's protection for `ls`");
    let driver = kind_of(locked.options()).driver(&locked, start, ui)?;
    let started = Client::start(locked, start.job.map_or(Removal::Never, |job| job.removal), driver)?;
    for note in &started.notes {
        ui.note(note);
    }
    Ok(started)
}

/// Starts this program afresh from a sealed copy, if a box with these options needs that. Nothing must have been done yet
/// that cannot be done again.
pub(crate) fn prepare_to_start(options: &BoxOptions) -> Result<()> {
    if options.nested && !sealed::is_running_sealed() {
        if let Some(file) = policy::used_up() {
            let cause = format_args!("with --nested, {} must be a regular file, since it is read twice", escape(file));
            return Err(Diagnostic::new(cause, "save the policy in a file, and name that"));
        }
        sealed::run_again_sealed().cannot("run a sealed copy of cordon, as --nested needs")?;
    }
    Ok(())
}

fn open_if_there(home: &Home, name: &BoxName) -> Result<Option<StoredBox>> {
    match home.open_box(name) {
        Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => Ok(None),
        opened => opened.map(Some),
    }
}

/// Makes, starts or joins a box. Other commands may be doing the same, so each step returns `None` if it has lost a race.
struct Entry<'a> {
    home: &'a Home,
    options: BoxOptions,
    start: Start<'a>,
    /// `--rm` discards what its own run does, and nothing older.
    must_be_empty: bool,
    ui: &'a dyn Ui,
}

impl Entry<'_> {
    fn enter(&self, name: Option<&BoxName>) -> Result<Started> {
        loop {
            let entered = match name {
                Some(name) => self.enter_named(name)?,
                None => self.create(&BoxName::fresh())?,
            };
            if let Some(started) = entered {
                return Ok(started);
            }
        }
    }

    fn enter_named(&self, name: &BoxName) -> Result<Option<Started>> {
        if let Some(stored) = open_if_there(self.home, name)? {
            return match stored.lock() {
                Ok(locked) => self.start_stopped(locked).map(Some),
                Err(Diagnostic { kind: ErrorKind::Running, .. }) => self.join(&stored),
                Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => Ok(None),
                Err(error) => Err(error),
            };
        }
        if self.home.is_meant_for_machine(name) {
            return Err(Diagnostic::new(
                format_args!("\"{name}\" was meant to be a machine, and making that has failed or is not over"),
                format_args!("run `cordon create {name} --machine` again, or free the name with `cordon rm {name}`"),
            ));
        }
        match self.create(name)? {
            // Something that is no box has the name, and trying again would not help.
            None if open_if_there(self.home, name)?.is_none() => Err(cordon_store::error::exists(name)),
            created => Ok(created),
        }
    }

    fn create(&self, name: &BoxName) -> Result<Option<Started>> {
        let locked = match LockedBox::create(self.home, name, self.options.clone()) {
            Err(Diagnostic { kind: ErrorKind::Exists, .. }) => return Ok(None),
            made => made?,
        };
        let started = start_supervisor(locked, self.start, self.ui);
        if started.is_err() {
            LockedBox::remove_named(self.home, name).or_log("remove a box that could not start");
        }
        started.map(Some)
    }

    fn start_stopped(&self, mut locked: LockedBox) -> Result<Started> {
        locked.check_owner()?;
        if self.must_be_empty {
            check_empty(&locked)?;
        }
        let (stored, before) = (StoredBox::clone(&locked), locked.options().clone());
        locked.set_options(before.overridden_by(&self.options))?;
        let started = start_supervisor(locked, self.start, self.ui);
        if started.is_err() {
            // Options that the box cannot start with are not worth remembering.
            stored.lock().and_then(|mut locked| locked.set_options(before)).or_log("restore the box's options");
        }
        started
    }

    fn join(&self, stored: &StoredBox) -> Result<Option<Started>> {
        let client = match Client::join(stored) {
            Err(Diagnostic { kind: ErrorKind::NotRunning, .. }) => return Ok(None),
            joined => joined?,
        };
        let name = stored.name();
        // Read again, now that the box cannot stop: it may have been restarted with others.
        let running_with = self.home.open_box(name)?.options().clone();
        let refused = match self.start.protection {
            _ if running_with.overridden_by(&self.options) != running_with => "change the options of",
            Protection { record: Some(_), .. } => "record a run in",
            Protection { lockstep: Some(_), .. } => "run variants in",
            Protection { guard: Some(_), .. } => "guard a run in",
            _ => return Ok(Some(Started { client, notes: Vec::new(), withheld: Vec::new() })),
        };
        Err(Diagnostic::new(
            format_args!("cannot {refused} box \"{name}\" while it is running"),
            format_args!("stop it first with `cordon stop {name}`"),
        ))
    }
}

fn check_empty(locked: &LockedBox) -> Result<()> {
    let held = if AlarmStore::of(locked).has_any() {
        "an alarm"
    } else if stored::load(locked)?.is_some() {
        "a service"
    } else if let Some(work) = kind_of(locked.options()).earlier_work(locked)? {
        work
    } else {
        return Ok(());
    };
    let name = locked.name();
    let remedy = format_args!("leave out --rm, and if that is what you mean, follow the run with `cordon rm {name}`");
    Err(Diagnostic::new(format_args!("box \"{name}\" holds {held}, which --rm would discard"), remedy))
}
