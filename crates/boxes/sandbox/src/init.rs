//! Process 1 of a box. It builds the box, confines itself, and then only starts session leaders and reaps orphans.
//! When it ends, the kernel kills everything else in the box.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use cordon_base::{Context, Diagnostic, OrLog, Result, os_text};
use cordon_boxfs::{Entered, MountPlan, OwnMounts, Stage, enter_plain_root};
use cordon_confine::seccomp::Filter;
use cordon_confine::{drop_privilege, namespaces};
use cordon_supervisor::set_stdio;
use cordon_sys::channel::{Channel, readable};
use cordon_sys::cpus::Cpus;
use cordon_sys::fork_server::Program;
use cordon_sys::process::{fork, trim_heap, wait_until_alone};
use cordon_sys::scm_rights::MAX_DESCRIPTORS;
use cordon_sys::signals::{Signal, Signals};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, kill_process_group, set_parent_process_death_signal, setsid, wait};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use crate::session;

/// The supervisor's end of its channel to init.
pub type InitChannel = Channel<Order, Report>;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The first order, for a box that is to have overlays.
    Mount(Box<MountPlan>),
    /// Start a session leader. With it comes the leader's end of its channel.
    StartSession,
    /// Ask every process to end, and end when they have.
    Terminate,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With it comes the stage.
    Staged,
    /// With it come the contexts of some of the overlays.
    Mounted,
    /// It has notes for the user. With them come descriptors of the root, of the mount, IPC, network and user namespaces
    /// and, if there is one, of the seccomp notifier.
    Booted(Vec<String>),
    /// Says why there is no box.
    Failed(Diagnostic),
    /// Every other process has ended, and init is about to.
    Emptied,
}

/// Its descriptors are its end of the channel, and then perhaps a network namespace to join.
#[derive(Serialize, Deserialize)]
pub struct Init {
    /// The box's directory on the host.
    #[serde(with = "os_text")]
    pub store: PathBuf,
    pub root: RootKind,
    pub own_mounts: OwnMounts,
    pub seccomp: Seccomp,
    pub cpus: Cpus,
    pub is_nested: bool,
}

#[derive(Serialize, Deserialize)]
pub enum RootKind {
    /// The plan follows as an order, so that the supervisor can make it while init makes the namespaces.
    Overlays {
        is_throwaway: bool,
    },
    Directory(#[serde(with = "os_text")] PathBuf),
    Empty,
}

#[derive(Serialize, Deserialize)]
pub enum Seccomp {
    Plain(Filter),
    /// The filter hands some syscalls to the copy-up helper.
    Notifying(Filter),
    LeftToTracer,
}

impl Program for Init {
    fn main(self, descriptors: Vec<OwnedFd>) -> u8 {
        let mut descriptors = descriptors.into_iter();
        let Some(channel) = descriptors.next().map(Channel::new) else { return 2 };
        if let Err(error) = self.build(&channel, descriptors.next()) {
            return channel.send(&Report::Failed(error)).map_or(2, |()| 1);
        }
        wait_until_alone();
        serve(&channel).map_or(1, |()| 0)
    }
}

impl Init {
    fn build(self, channel: &Channel<Report, Order>, network: Option<OwnedFd>) -> Result<()> {
        // Had the supervisor died before this line, its channel would be closed, and that ends init too.
        set_parent_process_death_signal(Some(Signal::KILL)).cannot("tie the box to its supervisor")?;
        setsid().cannot("start a session")?;
        rustix::thread::set_name(c"cordon-init").cannot("name init")?;
        namespaces::set_up(&self.own_mounts.owner, self.own_mounts.as_root, network.as_ref().map(AsFd::as_fd))?;
        if network.is_none() {
            cordon_sys::setup::bring_up_loopback().cannot("bring up the box's loopback")?;
        }

        let (mut notes, mut writable) = (Vec::new(), [PathBuf::from("/")].into());
        match &self.root {
            RootKind::Overlays { is_throwaway } => {
                let entered = self.mount_overlays(channel, *is_throwaway)?;
                (notes, writable) = (entered.notes, entered.writable);
            }
            RootKind::Directory(tree) => enter_plain_root(Some(tree), &self.store, &self.own_mounts)?,
            RootKind::Empty => enter_plain_root(None, &self.store, &self.own_mounts)?,
        }

        let null = open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).cannot("open /dev/null")?;
        set_stdio([&null; 3]).cannot("close the host's descriptors")?;
        let mut handles = vec![open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).cannot("open the box's root")?];
        for namespace in ["mnt", "ipc", "net", "user"] {
            let path = format!("/proc/self/ns/{namespace}");
            handles
                .push(open(&path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).cannot_at("open", path.as_ref())?);
        }
        drop_privilege(Some(&writable).filter(|_| !self.is_nested))?;
        match &self.seccomp {
            Seccomp::Plain(filter) => filter.install()?,
            Seccomp::Notifying(filter) => handles.push(filter.install_with_notifier()?),
            Seccomp::LeftToTracer => {}
        }
        report(channel, &Report::Booted(notes), &handles)
    }

    fn mount_overlays(&self, channel: &Channel<Report, Order>, is_throwaway: bool) -> Result<Entered> {
        let await_plan = || match channel.receive() {
            Some(Order::Mount(plan)) => Some(*plan),
            _ => None,
        };
        let entered = Stage::new(&self.store, &self.own_mounts, is_throwaway)?.enter(self.cpus, await_plan)?;
        report(channel, &Report::Staged, std::slice::from_ref(&entered.stage))?;
        for contexts in entered.contexts.chunks(MAX_DESCRIPTORS) {
            report(channel, &Report::Mounted, contexts)?;
        }
        Ok(entered)
    }
}

fn report(channel: &Channel<Report, Order>, report: &Report, descriptors: &[OwnedFd]) -> Result<()> {
    channel.send_with(report, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd))).cannot("reach the supervisor")
}

fn serve(channel: &Channel<Report, Order>) -> io::Result<()> {
    let children = Signals::catch(&[Signal::CHILD])?;
    let mut terminating = false;
    loop {
        while children.take().is_some() {}
        let is_alone = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                outcome => break matches!(outcome, Err(Errno::CHILD)),
            }
        };
        if terminating && is_alone {
            return channel.send(&Report::Emptied);
        }
        if !readable(&[channel.as_fd(), children.as_fd()], None)?[0] {
            continue;
        }
        match channel.receive_with() {
            None | Some((Order::Mount(_), _)) => return Ok(()),
            Some((Order::StartSession, mut descriptors)) => {
                let Some(socket) = descriptors.pop() else { continue };
                // If the fork fails the socket closes, which tells the supervisor.
                fork(UnshareFlags::empty(), &[socket.as_raw_fd()], || session::main(socket)).or_log("start a session");
                trim_heap();
            }
            Some((Order::Terminate, _)) => {
                terminating = true;
                for signal in [Signal::TERM, Signal::CONT] {
                    // This is kill(-1): everyone in the box but init. It fails when there is nobody.
                    let _ = kill_process_group(Pid::INIT, signal);
                }
            }
        }
    }
}
