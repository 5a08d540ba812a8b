//! The threads that take frames from the guest's two cards, and carry its network to and from the gate.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::sync_channel;

use cordon_base::{OrLog, Result};
use cordon_gate::net::Quarantine;
use cordon_log::schema::machine::{Printed, Step};
use rustix::net::{SendFlags, Shutdown, send, shutdown};

use super::shared::Shared;
use super::threads::spawn;
use crate::protocol::{MAIN_COMMAND, Message, News};
use crate::qemu::each_frame;

/// How many frames may wait for the gate. Further ones are lost, as on any network, since QEMU must never wait.
const QUEUE: usize = 1024;
/// How much of each piece of output is logged.
const EXCERPT: usize = 80;

/// They end when the cards are closed.
pub fn start(shared: &Arc<Shared>, gate: Option<OwnedFd>, holds_frames: bool) -> Result<()> {
    let machine = shared.clone();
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

    let (machine, (queue, waiting)) = (shared.clone(), sync_channel(QUEUE));
    spawn("eth0", move || {
        each_frame(&machine.rig.network, |frame| {
            machine.log(|| Step::Sent(frame.into()));
            // If the queue is full, or the machine has no network, the frame is lost.
            let _ = queue.try_send((machine.era.load(SeqCst), frame.to_vec()));
        });
    })?;
    let Some(gate) = gate.map(Arc::new) else { return Ok(()) };
    let (machine, to_gate) = (shared.clone(), gate.clone());
    spawn("to the gate", move || {
        for first in &waiting {
            let batch = Vec::from_iter([first].into_iter().chain(waiting.try_iter().take(QUEUE)));
            let is_admitted = machine.hold.as_ref().filter(|_| holds_frames).is_none_or(|hold| hold.admit(&[]));
            let era = machine.era.load(SeqCst);
            for (_, frame) in batch.iter().filter(|(of_era, _)| is_admitted && *of_era == era) {
                // A gate that has closed takes no more.
                let _ = send(&to_gate, frame, SendFlags::NOSIGNAL);
            }
        }
        shutdown(&to_gate, Shutdown::Read).or_log("close the way to the gate");
    })?;
    let machine = shared.clone();
    spawn("from the gate", move || {
        let (mut quarantine, mut era) = (Quarantine::default(), 0);
        each_frame(&gate, |frame| {
            // The valve is shut during a rollback.
            let valve = machine.link.shut_valve();
            let now = machine.era.load(SeqCst);
            drop(valve);
            if std::mem::replace(&mut era, now) != now {
                quarantine.end_connections();
            }
            let resets = quarantine.screen(frame);
            let frame = resets.as_ref().map_or(frame, |[inward, _]| inward);
            machine.log(|| Step::Received(frame.into()));
            machine.link.send_frame(&machine.rig.network, frame);
            if let Some([_, back]) = &resets {
                // If this is lost, the peer sends again and gets another.
                let _ = send(&gate, back, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
            }
        });
    })
}
