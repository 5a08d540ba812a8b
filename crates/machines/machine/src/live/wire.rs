//! The threads that take frames from the guest's two cards, and carry its network to and from the gate.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::sync_channel;

use cordon_base::Result;
use cordon_gate::net::Quarantine;
use cordon_log::schema::machine::{Printed, Step};
use rustix::net::{SendFlags, Shutdown, send, shutdown};

use super::core::Running;
use super::threads::spawn;
use crate::protocol::{MAIN_COMMAND, Message, News};
use crate::qemu::each_frame;

/// How many frames may wait for the gate. Further ones are lost, as on any network, since QEMU must never wait.
const QUEUE: usize = 1024;
/// How much of each piece of output is logged.
const EXCERPT: usize = 80;

/// They end when the cards are closed.
pub fn start(running: &Arc<Running>, gate: Option<OwnedFd>, holds_frames: bool) -> Result<()> {
    let machine = running.clone();
    spawn("link", move || {
        each_frame(&machine.rig.link, |frame| {
            let Some(message) = Message::parse(frame) else { return };
            match &message {
                Message::Command(MAIN_COMMAND, News::Printed(_, bytes)) => {
                    let start = || bytes[..bytes.len().min(EXCERPT)].into();
                    machine.log(|| Step::Printed(Printed { length: bytes.len() as u64, start: start() }));
                }
                Message::Command(MAIN_COMMAND, News::Started) => machine.log(|| Step::Started(())),
                Message::Command(MAIN_COMMAND, News::Exited(status)) => machine.log(|| Step::Exited((*status).into())),
                _ => {}
            }
            machine.link.sort(message);
        });
        machine.link.close();
    })?;

    let (machine, (queue, waiting)) = (running.clone(), sync_channel(QUEUE));
    spawn("eth0", move || {
        each_frame(&machine.rig.network, |frame| {
            machine.log(|| Step::Sent(frame.into()));
            let _ = queue.try_send((machine.era.load(SeqCst), frame.to_vec()));
        });
    })?;
    let Some(gate) = gate.map(Arc::new) else { return Ok(()) };
    let (machine, to_gate) = (running.clone(), gate.clone());
    spawn("to the gate", move || {
        for first in &waiting {
            let batch = Vec::from_iter([first].into_iter().chain(waiting.try_iter().take(QUEUE)));
            let is_admitted = machine.hold.as_ref().filter(|_| holds_frames).is_none_or(|hold| hold.admit(&[]));
            let era = machine.era.load(SeqCst);
            for (_, frame) in batch.iter().filter(|(of_era, _)| is_admitted && *of_era == era) {
                let _ = send(&to_gate, frame, SendFlags::NOSIGNAL);
            }
        }
        let _ = shutdown(&to_gate, Shutdown::Read);
    })?;
    let machine = running.clone();
    spawn("from the gate", move || {
        let (mut quarantine, mut era) = (Quarantine::default(), 0);
        each_frame(&gate, |frame| {
            // The valve is shut during a rollback.
            let now = (machine.link.shut_valve(), machine.era.load(SeqCst)).1;
            if std::mem::replace(&mut era, now) != now {
                quarantine.end_connections();
            }
            let resets = quarantine.screen(frame);
            let frame = resets.as_ref().map_or(frame, |[inward, _]| inward);
            machine.log(|| Step::Received(frame.into()));
            machine.link.send_frame(&machine.rig.network, frame);
            resets.iter().for_each(|[_, back]| _ = send(&gate, back, SendFlags::NOSIGNAL | SendFlags::DONTWAIT));
        });
    })
}
