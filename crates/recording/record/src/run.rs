//! One recorded run, from its first exec to the seal on its log.

use std::io;
use std::rc::Rc;

use cordon_log::schema::{Seal, Testimony, Witnessed};
use cordon_log::{Sealed, Store, Writer};
use cordon_monitor::{Error, Result, unless_gone};
use cordon_tracee::{Doing, Report, Stop, Stopped, Tid, Until};

use crate::driver::event_loop;
use crate::driver::recorder::{Recorder, Setup};
use crate::files::probes::HiddenNames;
use crate::guard::GuardLink;
use crate::hooks::RecorderHooks;
use crate::journal::{Feeds, Journal};
use crate::lockstep::Lockstep;
use crate::options::Options;
use crate::warnings::Warnings;
use crate::witness::witnesses::Witnesses;

/// Records the process `first`, which is about to exec, and all that it starts, until they have all ended. With no
/// `log` they only lead the variants of `lockstep`.
///
/// If they can no longer be recorded they are killed. The calling thread becomes their tracer, so it should end next.
pub fn record(
    first: Tid,
    options: Options,
    log: Option<(Writer, Store)>,
    hooks: &dyn RecorderHooks,
    lockstep: Option<impl Lockstep>,
) -> Unsealed {
    cordon_monitor::allow_many_descriptors();
    let (writer, store) = log.unzip();
    let mut journal = Journal::new(writer, options.began);
    let mut witnesses = None;
    let outcome = first_exec(first, hooks).and_then(|stopped| {
        let Some(stopped) = stopped else { return Ok(()) };
        journal.listen_to(Feeds { terminal: options.terminal, gate: options.gate, alarms: options.alarms });
        let (guard, warnings) = (GuardLink::new(options.trace_hooks), Warnings::new(hooks));
        witnesses = options.witnesses.map(Witnesses::new);
        let mut recorder = Recorder::new(Setup {
            hooks,
            guard: &guard,
            warnings: &warnings,
            journal: &mut journal,
            witnesses: &mut witnesses,
            store,
            lockstep: lockstep.map(|it| Box::new(it) as Box<dyn Lockstep>),
            cpu: Rc::new(options.cpu),
            has_agent: options.agent,
            hidden: HiddenNames::new(&options.hidden),
            checkpoint_every: options.checkpoint_every,
        })?;
        event_loop::run(&mut recorder, stopped)?;
        Ok(cordon_tracee::take_deferred()?)
    });
    if let Err(error) = &outcome {
        tracing::warn!("the recorder has failed: {error}");
    }
    let full = journal.is_full();
    let is_whole = outcome.is_ok() && !full;
    if !is_whole {
        hooks.kill();
    }
    let outcome = match outcome {
        Ok(()) if hooks.is_abandoned() => Err(io::ErrorKind::Interrupted).doing("finish the run").map_err(Error::from),
        other => other,
    };
    journal.flush();
    Unsealed { journal, witnesses, outcome, full, is_whole }
}

/// Lets the process search for its program unrecorded. Returns `None` if it finds none.
fn first_exec(first: Tid, hooks: &dyn RecorderHooks) -> Result<Option<Stopped>> {
    first.seize(libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACEEXIT)?;
    hooks.release();
    loop {
        let resumed = match cordon_tracee::wait()? {
            Some(Report::Ended(..)) => return Ok(None),
            Some(Report::Stopped(stopped, Stop::Executed(_))) => return Ok(Some(stopped)),
            Some(Report::Stopped(stopped, Stop::Signal(signal))) => stopped.deliver(&signal, Until::Event),
            Some(Report::Stopped(stopped, _)) => stopped.resume(Until::Event),
            None => Ok(()),
        };
        unless_gone(resumed.map_err(Error::from))?;
    }
}

/// A recording that was finished and sealed.
#[derive(Debug)]
pub struct Recorded {
    pub sealed: Sealed,
    /// The run was stopped because the log reached its limit.
    pub full: bool,
    /// What its witnesses saw, if it had any, and the first few ways in which they contradict it.
    pub testimony: Option<(Witnessed, Vec<Testimony>)>,
}

/// A run whose programs have ended. Their last output may still leave the box, or raise an alarm.
pub struct Unsealed {
    journal: Journal,
    witnesses: Option<Witnesses>,
    outcome: Result<()>,
    full: bool,
    /// Every task was followed to its end.
    is_whole: bool,
}

impl Unsealed {
    /// Finishes the log, and returns the run's failure if it had one. Call it once the gate has closed. A run with no
    /// log returns `None`.
    pub fn seal(self) -> Result<Option<Recorded>> {
        let Self { mut journal, witnesses, outcome, full, is_whole } = self;
        let testimony = witnesses.map(|witnesses| witnesses.finish(is_whole, &mut journal));
        let witnessed = testimony.as_ref().map(|(witnessed, _)| *witnessed);
        let stopped = match &outcome {
            Ok(()) if full => Some("its log reached the size limit".into()),
            Ok(()) => Some(String::new()),
            Err(Error::Unrecordable(what)) => Some(what.to_string()),
            Err(_) => None,
        };
        // If the log failed, the reason is the writer's.
        let sealed = journal.finish(stopped.map(|stopped| Seal { stopped, witnessed }))?;
        outcome?;
        Ok(sealed.map(|sealed| Recorded { sealed, full, testimony }))
    }
}
