//! What a run was refused, and which program had asked for it.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;

use cordon_log::schema::Refusal;

use crate::history::{Entry, History, Operation};

/// How many entries on each side of a refusal are searched for the attempt.
const MOST_SEARCHED: usize = 256;

impl From<&Refusal> for Operation {
    fn from(Refusal { host, host_port, path, .. }: &Refusal) -> Self {
        let path = path.as_ref().map(|path| OsStr::from_bytes(path).into());
        Self::Refused { host: host.clone(), port: host_port.map(|port| port as u16), path }
    }
}

/// The gate knows a port and no program, and may reach the log before the program's own call does.
#[derive(Default)]
pub struct Refusals {
    /// For each of the gate's: its event, the box's own port, and where that sent to.
    unattributed: Vec<(u64, u16, SocketAddr)>,
}

impl Refusals {
    pub fn note(&mut self, Refusal { port, peer, .. }: &Refusal, event: u64) {
        self.unattributed.extend(peer.parse().map(|peer| (event, *port as u16, peer)));
    }

    /// Gives each of the gate's refusals to the program whose matching attempt is nearest in the log.
    pub fn attribute(self, history: &mut History) {
        for (event, port, peer) in self.unattributed {
            let is_attempt = |entry: &&Entry| match &entry.operation {
                Operation::Connect => {
                    let [own, other] = history.connection(entry.on).addresses.each_ref().map(|it| it.internet());
                    other == Some(peer) && own.is_some_and(|own| own.port() == port)
                }
                Operation::FailToConnect { address, .. } => address.internet() == Some(peer),
                _ => false,
            };
            let index = history.entries.partition_point(|entry| entry.at.event < event);
            let nearby = history.entries.iter().skip(index.saturating_sub(MOST_SEARCHED)).take(2 * MOST_SEARCHED);
            let attempt = nearby.filter(is_attempt).min_by_key(|entry| entry.at.event.abs_diff(event));
            if let Some(program) = attempt.map(|entry| entry.by)
                && let Some(entry @ Entry { operation: Operation::Refused { .. }, .. }) = history.entries.get_mut(index)
            {
                (entry.by, entry.on) = (program, program);
            }
        }
    }
}
