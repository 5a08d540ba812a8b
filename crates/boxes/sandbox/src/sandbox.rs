//! A running sandbox, as its supervisor holds it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use cordon_base::{Context, Note, OrLog, Result};
use cordon_confine::quota::Enforcer;
use cordon_confine::{Frozen, processes};
use cordon_store::{ActiveRun, LockedBox};
use cordon_supervisor::command::CommandChannel;
use cordon_supervisor::{OpenedTerminal, Outcome, Removal, Stdio, Stopped, Workload};
use cordon_sys::command::CommandSpec;

use crate::host_view::HostView;
use crate::init::{InitChannel, Order, Report};
use crate::spawner::Spawner;
use crate::{Attachment, BoxRoot, KillSwitch};

/// [`boot`](crate::boot) makes one as soon as init exists, and fills in the rest as it comes, so that a boot which fails
/// halfway is taken down like any other box.
pub struct Sandbox {
    pub(crate) init: InitChannel,
    pub(crate) kill_switch: KillSwitch,
    pub(crate) run: ActiveRun,
    pub(crate) quotas: Enforcer,
    pub(crate) spawner: Spawner,
    pub(crate) root: Option<BoxRoot>,
    pub(crate) view: Option<HostView>,
    pub(crate) attachments: Vec<Box<dyn Attachment>>,
    /// Whoever lets go of one last waits for its teardown, or has to share a CPU with it.
    pub(crate) namespaces: Vec<OwnedFd>,
    late_savers: Vec<&'static str>,
    frozen: Option<Frozen>,
}

impl Sandbox {
    pub(crate) fn new(
        init: InitChannel,
        kill_switch: KillSwitch,
        run: ActiveRun,
        quotas: Enforcer,
        spawner: Spawner,
        late_savers: Vec<&'static str>,
    ) -> Self {
        Self {
            init,
            kill_switch,
            run,
            quotas,
            spawner,
            root: None,
            view: None,
            attachments: Vec::new(),
            namespaces: Vec::new(),
            late_savers,
            frozen: None,
        }
    }

    pub fn kill_switch(&self) -> &KillSwitch {
        &self.kill_switch
    }

    /// Does the work of [`Workload::finish`]. `conclude` is called once the processes are gone and the attachments are
    /// detached, and says how the run went.
    pub fn take_down(self, locked: &LockedBox, removal: Removal, conclude: impl FnOnce() -> Outcome) -> Stopped {
        self.kill_switch.kill();
        let is_unchanged = || removal == Removal::IfUnchanged && self.run.has_left_no_trace(locked);
        // With nobody left to write, the look need not wait for the kernel to take init apart.
        let was_unchanged = matches!(self.init.receive(), Some(Report::Emptied)).then(is_unchanged);
        // This fails only if SIGCHLD is ignored, and then too it returns once init has ended.
        let _ = self.kill_switch.init().wait();
        let mut notes = self.quotas.finish();
        let detached: Vec<String> = self.attachments.into_iter().flat_map(|it| it.detach()).collect();
        tracing::debug!("the processes and the network are gone");
        let outcome = conclude();
        notes.extend(outcome.notes);
        notes.extend(detached.into_iter().map(Note::Info));
        notes.extend(self.view.and_then(HostView::finish));
        drop(self.root);

        let is_unwanted =
            !outcome.is_alarmed && (removal == Removal::Always || was_unchanged.unwrap_or_else(is_unchanged));
        if is_unwanted {
            self.run.discard();
        } else {
            tracing::info!("writing the box's files to disk");
            notes.extend(self.run.end(locked).err().map(Note::failure));
        }
        Stopped { outcome: Outcome { notes, ..outcome }, is_unwanted, namespaces: self.namespaces }
    }

    fn freeze(&mut self, locked: &LockedBox) -> Result<&mut Frozen> {
        let frozen = Frozen::new(self.kill_switch.init().pid(), self.run.freezer_cgroup(locked))?;
        self.set_suspended(true);
        Ok(self.frozen.insert(frozen))
    }

    fn set_suspended(&self, is_suspended: bool) {
        for attachment in &self.attachments {
            attachment.set_suspended(is_suspended);
        }
    }
}

impl Workload for Sandbox {
    fn spawn(&mut self, mut command: CommandSpec, mut stdio: Stdio, _is_service: bool) -> Result<CommandChannel> {
        // Making a group for the command to join takes a second process.
        stdio.leads_group |= self.quotas.allows_one_task();
        self.attachments.iter().for_each(|attachment| attachment.set_variables(&mut command));
        let helper = self.view.as_ref().map(|view| &view.helper);
        self.spawner.spawn(command, stdio, &self.init, &self.kill_switch, helper)
    }

    fn open_terminal(&mut self) -> Result<OpenedTerminal> {
        self.spawner.open_terminal(self.root.as_ref().ok_or(io::ErrorKind::NotFound)?)
    }

    fn open_file(&self, path: &Path) -> Result<File> {
        self.root.as_ref().ok_or(io::ErrorKind::NotFound)?.open(path).cannot_at("open the box's", path)
    }

    fn monitoring(&self) -> Option<&'static str> {
        self.spawner.tracer.as_ref().map(|tracer| tracer.activity())
    }

    fn holds_output(&self) -> bool {
        self.spawner.tracer.as_ref().is_some_and(|tracer| tracer.holds_output())
    }

    fn suspend(&mut self, locked: &LockedBox) -> Result<String> {
        let init = self.kill_switch.init().pid();
        let frozen = self.freeze(locked)?;
        frozen.page_out(init);
        Ok(frozen.explanation())
    }

    fn halt(&mut self, locked: &LockedBox) -> Result<()> {
        self.freeze(locked).map(drop)
    }

    fn resume(&mut self) -> Result<()> {
        if let Some(frozen) = &self.frozen {
            frozen.thaw()?;
        }
        self.frozen = None;
        self.set_suspended(false);
        Ok(())
    }

    fn allow(&mut self, hosts: &[String]) -> Result<()> {
        self.attachments.iter().try_for_each(|attachment| attachment.allow(hosts))
    }

    fn next_quota_check(&self) -> Option<Instant> {
        self.quotas.next_check()
    }

    fn is_over_quota(&mut self) -> bool {
        self.quotas.is_breached()
    }

    fn explain_exit(&mut self, status: u8) -> Vec<String> {
        let mut notes = self.quotas.breaches_after(status);
        notes.extend(self.attachments.iter_mut().flat_map(|attachment| attachment.explain_exit(status)));
        notes.extend(self.view.as_ref().and_then(|view| view.helper.nesting.take_note()));
        notes
    }

    fn terminate(&mut self, _grace: Duration) {
        self.spawner.drop_spare_session();
        if self.init.send(&Order::Terminate).or_log("ask init to end the box").is_none() {
            self.kill();
        }
    }

    fn is_saving_state(&self) -> bool {
        let init = self.kill_switch.init().pid();
        self.late_savers.iter().any(|name| processes::has_descendant_named(init, name).unwrap_or(true))
    }

    fn abandon(&mut self) {
        self.kill_switch.abandon();
    }

    fn kill(&mut self) {
        self.kill_switch.kill();
    }

    fn exit_event(&self) -> BorrowedFd<'_> {
        self.init.as_fd()
    }

    fn finish(mut self: Box<Self>, locked: &LockedBox, removal: Removal) -> Stopped {
        let tracer = self.spawner.tracer.take();
        self.take_down(locked, removal, || tracer.map(|tracer| tracer.finish()).unwrap_or_default())
    }
}
