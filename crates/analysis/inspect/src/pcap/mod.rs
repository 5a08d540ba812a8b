//! A run's TCP and UDP traffic as pcapng.
//!
//! The data, addresses, ports and times are the run's own. The packets around them are made up, since the log is kept
//! above the kernel: there is one for each call, and none is ever lost or sent twice.

mod wire;

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_base::{Context, Result};
use pcap_file::DataLink;

pub(crate) use self::wire::Capture;
use self::wire::{Conversation, LARGEST_PAYLOAD};
use crate::case::Pace;
use crate::history::{Connection, NodeId, Protocol, Side};
use crate::regenerate::{Order, Orders};
use crate::survey::{Passage, Step, Survey, Surveyed};
use crate::{Case, History};

/// No call moves more.
const LONGEST: u64 = 1 << 31;

#[derive(Debug, Default)]
pub struct Captured {
    pub conversations: usize,
    pub packets: u64,
    /// Bytes that the kernel spliced between a socket and a pipe, which no program saw. They show as lost segments.
    pub unseen: u64,
    /// Bytes that were sent and did not leave the box. They are not in the capture.
    pub withheld: u64,
    /// As [`History::may_overstate_sent`].
    pub may_overstate: bool,
}

impl Captured {
    pub(crate) fn of(history: &History, conversations: usize, packets: u64, unseen: u64) -> Self {
        let withheld = history.connections().fold(0u64, |sum, (_, it)| sum.saturating_add(it.withheld));
        Self { conversations, packets, unseen, withheld, may_overstate: history.may_overstate_sent() }
    }
}

/// `place` names `out` in errors. `scratch` is a folder for the data, which replay gives in no fixed order.
pub fn write(case: Case, out: impl Write, place: &Path, scratch: &Path) -> Result<Captured> {
    if case.is_of_machine()? {
        return crate::machine::write_frames(case, out, place);
    }
    let Surveyed { history, mut passages, .. } = Survey::in_detail(case, u64::MAX)?;
    let conversation = |(id, connection): (NodeId, &Connection)| {
        let [client, server] = [Side::Client, Side::Server].map(|side| connection.address(side).internet());
        Some((id, Conversation::new(connection.protocol == Protocol::Tcp, client?, server?)))
    };
    let mut conversations: HashMap<_, _> = history.connections().filter_map(conversation).collect();
    // Data between two programs in the box would be there twice.
    passages.retain(|Passage { connection, side, step, .. }| {
        let is_other_inside = history.connection(*connection).programs[side.other() as usize].is_some();
        conversations.contains_key(connection)
            && !(is_other_inside && matches!(step, Step::Data { is_sent: false, .. }))
    });
    leave_out_withheld(&history, &mut passages);

    let (mut orders, mut offset, mut last_steps) = (Orders::default(), 0, HashMap::new());
    for (index, passage) in passages.iter().enumerate() {
        last_steps.insert((passage.connection, passage.side as usize), index);
        if let Step::Data { source: Some(source), skip, length: length @ ..=LONGEST, .. } = passage.step {
            orders.add(source, Order { skip, length, target: 0, offset });
            offset += length;
        }
    }
    let spool = tempfile::tempfile_in(scratch).cannot_at("make a file in", scratch)?;
    orders.fill(case, scratch, &mut |_, offset, bytes| spool.write_all_at(bytes, offset))?;

    let (mut capture, mut pace) =
        (Capture::new(out, DataLink::RAW).cannot_at("write", place)?, Pace::new(case, "writing packets", offset));
    let (mut offset, mut unseen, mut buffer) = (0, 0u64, vec![0; LARGEST_PAYLOAD]);
    let spooled = spool.metadata().cannot_at("read", scratch)?.len();
    for (index, &Passage { at, connection, side, ref step }) in passages.iter().enumerate() {
        pace.step(offset)?;
        let conversation = conversations.get_mut(&connection).expect("only those were kept");
        capture.time = history.started.saturating_add(at.time);
        let sent = match *step {
            Step::Open => conversation.open(&mut capture),
            Step::Close if last_steps[&(connection, side as usize)] != index => Ok(()),
            Step::Close | Step::Shutdown => conversation.finish(side, &mut capture),
            Step::EndOfData => conversation.finish(side.other(), &mut capture),
            Step::Data { is_sent, source, length, .. } => {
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
fn leave_out_withheld(history: &History, passages: &mut Vec<Passage>) {
    let cut = history.connections().filter(|(_, connection)| connection.withheld > 0);
    let mut left: HashMap<_, _> = cut.filter_map(|(id, it)| Some((id, it.sent[it.inside()? as usize]))).collect();
    passages.retain_mut(|passage| match (left.get_mut(&passage.connection), &mut passage.step) {
        (Some(left), Step::Data { is_sent: true, length, .. }) => {
            *length = (*length).min(*left);
            *left -= *length;
            *length > 0
        }
        (Some(_), Step::Close | Step::Shutdown) => false,
        _ => true,
    });
}
