//! A run's TCP and UDP traffic as pcapng.
//!
//! The data, addresses, ports and times are the run's own. The packets around them are made up, since the log is kept
//! above the kernel: there is one for each call, and none is ever lost or sent twice.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_base::{Context, Result};
use pcap_file::DataLink;

use super::scan::{self, Scanned};
use super::sockets::{SocketEvent, SocketOp};
use super::wire::{Conversation, LARGEST_PAYLOAD};
use crate::capture::{Capture, Captured};
use crate::history::{Connection, History, NodeId, Protocol, Side};
use crate::investigation::{Investigation, WorkMeter};
use crate::regenerate::{ByteRequest, ByteRequests};

/// No call moves more.
const LONGEST: u64 = 1 << 31;

/// `place` names `out` in errors. `scratch` is a directory for the data, which replay gives in no fixed order.
pub fn write_pcap(investigation: Investigation, out: impl Write, place: &Path, scratch: &Path) -> Result<Captured> {
    let Scanned { history, mut socket_events, .. } = scan::in_detail(investigation, u64::MAX)?;
    let conversation = |(id, connection): (NodeId, &Connection)| {
        let [client, server] = [Side::Client, Side::Server].map(|side| connection.address(side).internet());
        Some((id, Conversation::new(connection.protocol == Protocol::Tcp, client?, server?)))
    };
    let mut conversations: HashMap<_, _> = history.connections().filter_map(conversation).collect();
    // Data between two programs in the box would be there twice.
    socket_events.retain(|SocketEvent { connection, side, step, .. }| {
        let is_other_inside = history.connection(*connection).programs[side.other() as usize].is_some();
        conversations.contains_key(connection)
            && !(is_other_inside && matches!(step, SocketOp::Data { is_sent: false, .. }))
    });
    leave_out_withheld(&history, &mut socket_events);

    let (mut requests, mut offset, mut last_steps) = (ByteRequests::default(), 0, HashMap::new());
    for (index, socket_event) in socket_events.iter().enumerate() {
        last_steps.insert((socket_event.connection, socket_event.side as usize), index);
        if let SocketOp::Data { source: Some(source), skip, length: length @ ..=LONGEST, .. } = socket_event.step {
            requests.add(source, ByteRequest { skip, length, target: 0, offset });
            offset += length;
        }
    }
    let spool = tempfile::tempfile_in(scratch).cannot_at("make a file in", scratch)?;
    requests.fill(investigation, scratch, &mut |_, offset, bytes| spool.write_all_at(bytes, offset))?;

    let (mut capture, mut meter) = (
        Capture::new(out, DataLink::RAW).cannot_at("write", place)?,
        WorkMeter::new(investigation, "writing packets", offset),
    );
    let (mut offset, mut unseen, mut buffer) = (0, 0u64, vec![0; LARGEST_PAYLOAD]);
    let spooled = spool.metadata().cannot_at("read", scratch)?.len();
    for (index, &SocketEvent { at, connection, side, ref step }) in socket_events.iter().enumerate() {
        meter.step(offset)?;
        let conversation = conversations.get_mut(&connection).expect("only those were kept");
        capture.time = history.started.saturating_add(at.time);
        let sent = match *step {
            SocketOp::Open => conversation.open(&mut capture),
            SocketOp::Close if last_steps[&(connection, side as usize)] != index => Ok(()),
            SocketOp::Close | SocketOp::Shutdown => conversation.finish(side, &mut capture),
            SocketOp::EndOfData => conversation.finish(side.other(), &mut capture),
            SocketOp::Data { is_sent, source, length, .. } => {
                let from = if is_sent { side } else { side.other() };
                if source.is_none() || length > LONGEST {
                    conversation.lose(from, length);
                    unseen = unseen.saturating_add(length);
                    continue;
                }
                let (start, end) = (offset, spooled.min(offset + length));
                offset += length;
                (start..end).step_by(LARGEST_PAYLOAD).try_for_each(|at| {
                    let payload = &mut buffer[..LARGEST_PAYLOAD.min((end - at) as usize)];
                    spool.read_exact_at(payload, at)?;
                    conversation.send(from, payload, &mut capture)
                })
            }
        };
        sent.cannot_at("write", place)?;
    }
    let packets = capture.finish().cannot_at("write", place)?;
    Ok(Captured::of(&history, conversations.len(), packets, unseen))
}

/// What was withheld is the end of what was sent, and the close that followed it.
fn leave_out_withheld(history: &History, socket_events: &mut Vec<SocketEvent>) {
    let cut = history.connections().filter(|(_, connection)| connection.withheld > 0);
    let mut left: HashMap<_, _> = cut.filter_map(|(id, it)| Some((id, it.sent[it.inside()? as usize]))).collect();
    socket_events.retain_mut(|socket_event| match (left.get_mut(&socket_event.connection), &mut socket_event.step) {
        (Some(left), SocketOp::Data { is_sent: true, length, .. }) => {
            *length = (*length).min(*left);
            *left -= *length;
            *length > 0
        }
        (Some(_), SocketOp::Close | SocketOp::Shutdown) => false,
        _ => true,
    });
}
