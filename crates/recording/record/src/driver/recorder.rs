//! The subsystems of one run, and how they are wired together.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cordon_log::{Content, Store};
use cordon_monitor::Result;
use cordon_monitor::arch::CpuModel;

use crate::agent::ring::{Drainer, Rings};
use crate::agent::state::IMAGE;
use crate::checkpoint::clock::Clock;
use crate::checkpoint::save::Checkpointer;
use crate::files::contents::Contents;
use crate::files::io::FileIo;
use crate::files::outputs::Outputs;
use crate::files::probes::HiddenNames;
use crate::guard::GuardLink;
use crate::hooks::RecorderHooks;
use crate::journal::Journal;
use crate::lockstep::{Leaders, Lockstep, NoLockstep};
use crate::memory::objects::Objects;
use crate::memory::sharing::Sharing;
use crate::preempt::preemptor::Preemptor;
use crate::process::exec::Exec;
use crate::process::lifecycle::Lifecycle;
use crate::schedule::scheduler::Scheduler;
use crate::spaces::Spaces;
use crate::tasks::Tasks;
use crate::warnings::Warnings;
use crate::witness::witnesses::Witnesses;

/// What a recorder is made from.
pub struct Setup<'a> {
    pub hooks: &'a dyn RecorderHooks,
    pub guard: &'a GuardLink,
    pub warnings: &'a Warnings<'a>,
    pub journal: &'a mut Journal,
    pub witnesses: &'a mut Option<Witnesses>,
    pub store: Option<Store>,
    pub lockstep: Option<Box<dyn Lockstep + 'a>>,
    pub cpu: Rc<CpuModel>,
    pub has_agent: bool,
    pub hidden: HiddenNames,
    pub checkpoint_every: Option<Duration>,
}

pub struct Recorder<'a> {
    pub(super) hooks: &'a dyn RecorderHooks,
    pub(super) guard: &'a GuardLink,
    pub(super) warnings: &'a Warnings<'a>,
    pub(super) journal: &'a mut Journal,
    pub(super) witnesses: &'a mut Option<Witnesses>,
    pub(super) lockstep: Box<dyn Lockstep + 'a>,
    pub(super) tasks: Tasks,
    pub(super) spaces: Spaces,
    pub(super) scheduler: Scheduler,
    pub(super) checkpoints: Option<Clock>,
    pub(super) contents: Contents,
    pub(super) outputs: Outputs,
    pub(super) hidden: HiddenNames,
    pub(super) rings: Rings,
    pub(super) objects: Objects,
    cpu: Rc<CpuModel>,
    /// The agent's stored image, unless the recording is strict.
    pub(super) agent: Option<Content>,
}

impl<'a> Recorder<'a> {
    pub fn new(setup: Setup<'a>) -> Result<Self> {
        let contents = Contents::new(setup.store);
        let agent = if setup.has_agent { Some(contents.put(IMAGE)?) } else { None };
        let mut lockstep = setup.lockstep.unwrap_or_else(|| Box::new(NoLockstep));
        lockstep.start(setup.has_agent.then_some(IMAGE), Rc::clone(&setup.cpu))?;
        Ok(Self {
            hooks: setup.hooks,
            guard: setup.guard,
            warnings: setup.warnings,
            journal: setup.journal,
            witnesses: setup.witnesses,
            lockstep,
            tasks: Tasks::default(),
            spaces: Spaces::default(),
            scheduler: Scheduler::default(),
            checkpoints: setup.checkpoint_every.map(Clock::new),
            contents,
            outputs: Outputs::default(),
            hidden: setup.hidden,
            rings: Rings::default(),
            objects: Objects::default(),
            cpu: setup.cpu,
            agent,
        })
    }

    pub(super) fn preemptor(&mut self) -> Preemptor<'_> {
        self.preemptor_and_cpu().0
    }

    pub(super) fn preemptor_and_cpu(&mut self) -> (Preemptor<'_>, &CpuModel) {
        let Self { scheduler, lockstep, tasks, checkpoints, cpu, .. } = self;
        (Preemptor { scheduler, lockstep: &mut **lockstep, tasks, checkpoints: checkpoints.as_ref() }, cpu)
    }

    pub(super) fn sharing(&mut self) -> Sharing<'_> {
        self.file_io().sharing
    }

    pub(super) fn file_io(&mut self) -> FileIo<'_> {
        let Self { outputs, objects, contents, spaces, scheduler, journal, lockstep, .. } = self;
        FileIo {
            outputs,
            sharing: Sharing { objects, contents, spaces, scheduler, journal, lockstep: &mut **lockstep },
        }
    }

    pub(super) fn lifecycle(&mut self) -> Lifecycle<'_> {
        let Self { tasks, spaces, scheduler, objects, outputs, journal, lockstep, guard, witnesses, .. } = self;
        Lifecycle { tasks, spaces, scheduler, objects, outputs, journal, lockstep: &mut **lockstep, guard, witnesses }
    }

    pub(super) fn exec(&mut self) -> Exec<'_> {
        let Self { contents, outputs, lockstep, cpu, agent, witnesses, .. } = self;
        let board = witnesses.as_ref().map(|witnesses| Arc::clone(&witnesses.notified.board));
        Exec { contents, outputs, lockstep: &mut **lockstep, cpu, agent: *agent, board }
    }

    /// Returns `None` if the run has no checkpoints.
    pub(super) fn checkpointer(&mut self) -> Option<Checkpointer<'_>> {
        let Self { checkpoints, tasks, spaces, objects, scheduler, journal, contents, agent, .. } = self;
        let (clock, store) = (checkpoints.as_ref()?, contents.store());
        Some(Checkpointer { clock, tasks, spaces, objects, scheduler, journal, store, agent: *agent })
    }

    pub(super) fn drainer(&mut self) -> Drainer<'_> {
        let Self { rings, journal, scheduler, contents, hidden, warnings, witnesses, .. } = self;
        Drainer { rings, journal, scheduler, contents, hidden, warnings, witnesses }
    }

    pub(super) fn lockstep_and_leaders(&mut self) -> (&mut dyn Lockstep, Leaders<'_>) {
        let Self { lockstep, tasks, spaces, rings, journal, scheduler, contents, hidden, warnings, witnesses, .. } =
            self;
        (
            &mut **lockstep,
            Leaders::new(tasks, spaces, Drainer { rings, journal, scheduler, contents, hidden, warnings, witnesses }),
        )
    }

    /// Drains the ring of every task that is running, for the log and for any followers.
    pub(super) fn drain_running(&mut self) -> Result<()> {
        let Self { lockstep, tasks, spaces, rings, journal, scheduler, contents, hidden, warnings, witnesses, .. } =
            self;
        let mut drainer = Drainer { rings, journal, scheduler, contents, hidden, warnings, witnesses };
        for task in tasks.iter().filter(|task| task.is_running() && task.uses_agent) {
            if let Some(space) = spaces.through(task.ids) {
                lockstep.agent_logged(task.ids.stream, &drainer.drain(task.ids, space, true)?);
            }
        }
        Ok(())
    }
}
