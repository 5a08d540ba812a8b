//! Process 1 of a box. It builds the box, confines itself, and then only starts leaders and reaps orphans.
//! When it ends, the kernel kills everything else in the box.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use cordon_base::{Context, Result};
use cordon_sys::process::{fork, trim_heap, wait_until_alone};
use cordon_sys::signals::{Signal, Signals};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, kill_process_group, set_parent_process_death_signal, setsid, wait};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use super::leader;
use crate::channel::{Channel, MAX_DESCRIPTORS, readable};
use crate::confine::Confinement;
use crate::mounts::{Entered, MountPlan, Stage};
use crate::processors::Processors;
use crate::{StoredBox, userns};

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// The first order.
    Build(Box<MountPlan>),
    /// Start a leader. With it comes the leader's end of its channel.
    Lead,
    /// Ask every process to end, and end when they have.
    Terminate,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// With it come the contexts of some of the overlays.
    Mounted,
    /// Notes for the user. With them come descriptors of the root, the stage, the mount, IPC, network and user
    /// namespaces and, if there is one, the seccomp notifier.
    Booted(Vec<String>),
    /// Why there is no box.
    Failed(String),
    /// Every other process has ended, and init is about to.
    Emptied,
}

/// `is_throwaway` is as for [`Stage::new`].
pub(crate) fn main(
    channel: OwnedFd,
    stored: &StoredBox,
    confinement: Confinement,
    processors: Processors,
    is_throwaway: bool,
) -> u8 {
    let channel = Channel::<Report, Order>::new(channel);
    let told = match build(&channel, stored, confinement, processors, is_throwaway) {
        Ok((notes, handles)) => {
            channel.send_with(&Report::Booted(notes), &handles.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        }
        Err(error) => return channel.send(&Report::Failed(error.to_string())).map_or(2, |()| 1),
    };
    wait_until_alone();
    told.and_then(|()| serve(&channel, confinement)).map_or(1, |()| 0)
}

fn build(
    channel: &Channel<Report, Order>,
    stored: &StoredBox,
    confinement: Confinement,
    processors: Processors,
    is_throwaway: bool,
) -> Result<(Vec<String>, Vec<OwnedFd>)> {
    // Had the supervisor died before this line, its channel would be closed, and that ends init too.
    set_parent_process_death_signal(Some(Signal::KILL)).cannot("tie the box to its supervisor")?;

    setsid().cannot("start a session")?;
    rustix::thread::set_name(c"cordon-init").cannot("name init")?;
    userns::settle_in(stored.owner(), stored.options().root)?;
    cordon_sys::setup::bring_up_loopback().cannot("bring up the box's loopback")?;
    let Entered { notes, writable, stage, contexts } =
        Stage::new(stored, is_throwaway)?.enter(processors, || match channel.receive() {
            Some(Order::Build(plan)) => Some(*plan),
            _ => None,
        })?;
    for some in contexts.chunks(MAX_DESCRIPTORS) {
        channel
            .send_with(&Report::Mounted, &Vec::from_iter(some.iter().map(AsFd::as_fd)))
            .cannot("reach the supervisor")?;
    }

    let null = open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).cannot("open /dev/null")?;
    super::command::set_stdio([&null; 3]).cannot("close the host's descriptors")?;
    let handle =
        |path: String| open(&path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).cannot(format_args!("open {path}"));
    let root = open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).cannot("open the box's root")?;
    let mut handles = vec![root, stage];
    for namespace in ["mnt", "ipc", "net", "user"] {
        handles.push(handle(format!("/proc/self/ns/{namespace}"))?);
    }
    handles.extend(confinement.apply(&writable)?);
    Ok((notes, handles))
}

fn serve(channel: &Channel<Report, Order>, confinement: Confinement) -> std::io::Result<()> {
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
            None | Some((Order::Build(_), _)) => return Ok(()),
            Some((Order::Lead, mut descriptors)) => {
                let Some(socket) = descriptors.pop() else { continue };
                // If the fork fails the socket closes, which tells the supervisor.
                let _ = fork(UnshareFlags::empty(), &[socket.as_raw_fd()], || leader::main(socket, confinement));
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
