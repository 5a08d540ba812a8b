//! The threads that take frames from the guest's two cards, and carry its network to and from the gate.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use cordon_log::schema::machine::{Printed, Step};
use rustix::net::{SendFlags, Shutdown, send, shutdown};

use super::core::Running;
use super::spawn;
use crate::error::Result;
use crate::protocol::{MAIN_COMMAND, Message, News};
use crate::qemu::each_frame;

/// How many frames may wait for the gate. Further ones are lost, as on any network, since QEMU must never wait.
const QUEUE: usize = 1024;
/// How much of each piece of output is logged.
const EXCERPT: usize = 80;

/// They end when the cards are closed.
pub fn start(running: &Arc<Running>, gate: Option<OwnedFd>) -> Result<()> {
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
            let _ = queue.try_send(frame.to_vec());
        });
    })?;
    let Some(gate) = gate.map(Arc::new) else { return Ok(()) };
    let to_gate = gate.clone();
    spawn("to the gate", move || {
        waiting.iter().for_each(|frame| _ = send(&to_gate, &frame, SendFlags::NOSIGNAL));
        let _ = shutdown(&to_gate, Shutdown::Read);
    })?;
    let machine = running.clone();
    spawn("from the gate", move || {
        each_frame(&gate, |frame| {
            machine.log(|| Step::Received(frame.into()));
            machine.link.send_frame(&machine.rig.network, frame);
        });
    })
}
