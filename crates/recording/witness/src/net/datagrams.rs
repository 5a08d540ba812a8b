//! The UDP datagrams that cross the gate.
//!
//! They may be lost, so one side may have more than the other. Each that the gate lets out must be claimed, and each
//! that is claimed to have come in must have passed the gate.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use cordon_log::schema::Testimony;
use memchr::memmem;

use super::address::Way;
use crate::doubt::Doubt;
use crate::findings::Findings;

/// A datagram is overdue once others have been claimed this much later. The clock alone would not do, since a box may
/// be suspended between a send and its record.
const PATIENCE: Duration = Duration::from_secs(10);
/// Beyond either of these, what waits is forgotten.
const MOST_MEMORY: usize = 64 << 20;
const MOST_PEERS: usize = 1 << 16;
/// What a datagram that waits costs, besides its bytes.
const OVERHEAD: usize = 96;

/// Datagrams that wait for their match, each with the times at which it came.
#[derive(Debug, Default)]
struct Pool(HashMap<Vec<u8>, Vec<Instant>>);

impl Pool {
    fn remove(&mut self, datagram: &[u8]) -> bool {
        let Some(times) = self.0.get_mut(datagram) else { return false };
        if times.pop().is_some() && times.is_empty() {
            self.0.remove(datagram);
        }
        true
    }

    fn in_order(&self) -> Vec<(Instant, &[u8])> {
        let each = self.0.iter().flat_map(|(datagram, times)| times.iter().map(|time| (*time, &datagram[..])));
        let mut all = Vec::from_iter(each);
        all.sort_unstable();
        all
    }

    fn memory(&self) -> usize {
        self.0.iter().map(|(datagram, times)| times.len() * (datagram.len() + OVERHEAD)).sum()
    }
}

/// What has gone one way between the box and one peer.
#[derive(Debug, Default)]
struct Lane {
    /// The sender's side of the gate, where a datagram may stay unmatched, and the other, where none may.
    sent: Pool,
    arrived: Pool,
    has_forgotten: bool,
    pid: u32,
}

impl Lane {
    /// Takes out those that arrived before `limit`, and returns the ones that were never sent. The kernel can join and
    /// split datagrams, and a read can cut one short, so any run of the bytes that were sent will do.
    fn take_unsent(&mut self, limit: Instant) -> Vec<Vec<u8>> {
        let overdue = Vec::from_iter(self.arrived.in_order().into_iter().take_while(|(time, _)| *time <= limit));
        if overdue.is_empty() {
            return Vec::new();
        }
        let sent = Vec::from_iter(self.sent.in_order().into_iter().map(|(_, datagram)| datagram)).concat();
        let mut from = 0;
        let is_sent = |(_, datagram): &&(Instant, &[u8])| {
            let later = memmem::find(&sent[from..], datagram).map(|place| from + place);
            later.or_else(|| memmem::find(&sent, datagram)).inspect(|place| from = *place).is_some()
        };
        // A search that fails has read everything, so the first is the last.
        let unsent = overdue.iter().skip_while(is_sent).map(|(_, datagram)| datagram.to_vec()).collect();
        self.arrived.0.retain(|_, times| {
            times.retain(|time| *time > limit);
            !times.is_empty()
        });
        unsent
    }
}

#[derive(Debug, Default)]
struct Exchange {
    /// By way.
    lanes: [Lane; 2],
    /// Who is truly behind the peer's address, while the gate itself has that.
    stands_for: Option<SocketAddr>,
}

#[derive(Debug, Default)]
pub(super) struct Datagrams {
    exchanges: HashMap<SocketAddr, Exchange>,
    has_forgotten: bool,
    /// When a datagram was last claimed, and the same as of the previous sweep.
    latest_claim: Option<Instant>,
    swept_claim: Option<Instant>,
    /// So many may have been sent unclaimed, for this reason.
    excused: Option<(usize, Doubt)>,
    /// The bytes that the gate has seen, by way.
    pub totals: [u64; 2],
}

impl Datagrams {
    /// Says who the gate speaks for at an address in the box, or that it has ceased to.
    pub fn stand_in(&mut self, address: SocketAddr, peer: Option<SocketAddr>) {
        self.exchanges.entry(address).or_default().stands_for = peer;
    }

    /// Whether a datagram for or from an address in the box is the gate's. A reply may be claimed after the gate has
    /// given the address up.
    pub fn is_stand_in(&self, address: SocketAddr, way: Way) -> bool {
        self.exchanges.get(&address).is_some_and(|exchange| exchange.stands_for.is_some() || way == Way::Out)
    }

    pub fn see(&mut self, peer: SocketAddr, way: Way, datagram: &[u8]) {
        self.totals[way as usize] += datagram.len() as u64;
        self.add(peer, way, way == Way::Out, datagram);
    }

    pub fn claim(&mut self, peer: SocketAddr, way: Way, datagram: &[u8], pid: u32) {
        self.latest_claim = Some(Instant::now());
        self.add(peer, way, way == Way::In, datagram).pid = pid;
    }

    fn add(&mut self, peer: SocketAddr, way: Way, has_arrived: bool, datagram: &[u8]) -> &mut Lane {
        let lane = &mut self.exchanges.entry(peer).or_default().lanes[way as usize];
        let (own, other) = match has_arrived {
            true => (&mut lane.arrived, &mut lane.sent),
            false => (&mut lane.sent, &mut lane.arrived),
        };
        if !datagram.is_empty() && !other.remove(datagram) {
            own.0.entry(datagram.to_vec()).or_default().push(Instant::now());
        }
        lane
    }

    pub fn excuse(&mut self, count: usize, doubt: Doubt) {
        self.excused = Some((self.excused.map_or(0, |(earlier, _)| earlier).saturating_add(count), doubt));
    }

    /// Gives the verdicts that are ready, or if `is_last`, all. `doubt` holds for each.
    pub fn sweep(&mut self, is_last: bool, doubt: Option<Doubt>, findings: &mut Findings) {
        let now = Instant::now();
        let claimed = std::mem::replace(&mut self.swept_claim, self.latest_claim);
        let limits = [if is_last { Some(now) } else { claimed.and_then(|time| time.checked_sub(PATIENCE)) }, Some(now)];
        self.judge(limits, doubt, findings);

        let lanes = || self.exchanges.values().flat_map(|exchange| &exchange.lanes);
        if lanes().map(|lane| lane.sent.memory() + lane.arrived.memory()).sum::<usize>() > MOST_MEMORY {
            self.judge([Some(now); 2], Some(Doubt::Overflow), findings);
            for lane in self.exchanges.values_mut().flat_map(|exchange| &mut exchange.lanes) {
                lane.has_forgotten |= !std::mem::take(&mut lane.sent).0.is_empty();
            }
        }
        let is_crowded = self.exchanges.len() > MOST_PEERS;
        self.exchanges.retain(|_, Exchange { lanes, stands_for }| {
            let is_needed = stands_for.is_some() || lanes.iter().any(|lane| !lane.arrived.0.is_empty());
            let is_useful = lanes.iter().any(|lane| lane.has_forgotten || !lane.sent.0.is_empty());
            self.has_forgotten |= is_useful && !is_needed && is_crowded;
            is_needed || is_useful && !is_crowded
        });
    }

    /// Judges the datagrams that arrived before the limit for their way.
    fn judge(&mut self, limits: [Option<Instant>; 2], doubt: Option<Doubt>, findings: &mut Findings) {
        for (address, Exchange { lanes, stands_for }) in &mut self.exchanges {
            for (way, lane) in Way::BOTH.into_iter().zip(lanes) {
                let mut unsent = limits[way as usize].map_or(Vec::new(), |limit| lane.take_unsent(limit));
                if unsent.is_empty() {
                    continue;
                }
                let excused = self.excused.filter(|(count, _)| way == Way::Out && unsent.len() <= *count);
                self.excused = excused.map(|(count, doubt)| (count - unsent.len(), doubt)).or(self.excused);
                let forgotten = (lane.has_forgotten || self.has_forgotten).then_some(Doubt::Overflow);
                let bytes = unsent.iter().map(|datagram| datagram.len() as u64).sum();
                let (seen, logged, excerpt) = match way {
                    Way::Out => (bytes, 0, unsent.swap_remove(0)),
                    Way::In => (0, bytes, Vec::new()),
                };
                let name = format!("UDP {}", stands_for.unwrap_or(*address)).into();
                let testimony = Testimony { name, pid: lane.pid, seen, logged, excerpt, ..Testimony::default() };
                findings.add(way.subject(), doubt.or(excused.map(|(_, doubt)| doubt)).or(forgotten), testimony);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpts(claimed: &[&[u8]], seen: &[&[u8]]) -> Vec<Vec<u8>> {
        let (mut datagrams, mut findings) = (Datagrams::default(), Findings::default());
        let peer = "203.0.113.7:9".parse().unwrap();
        seen.iter().for_each(|datagram| datagrams.see(peer, Way::Out, datagram));
        datagrams.sweep(false, None, &mut findings);
        claimed.iter().for_each(|datagram| datagrams.claim(peer, Way::Out, datagram, 3));
        datagrams.sweep(true, None, &mut findings);
        findings.take().into_iter().map(|testimony| testimony.excerpt).collect()
    }

    #[test]
    fn datagrams_may_be_lost_reordered_or_split_but_not_changed_or_repeated() {
        assert!(excerpts(&[b"one", b"lost", b"two", b"abcd"], &[b"two", b"one", b"ab", b"cd"]).is_empty());
        assert_eq!(excerpts(&[b"one", b"two"], &[b"one", b"TWO"]), [b"TWO"]);
        assert_eq!(excerpts(&[b"one"], &[b"one", b"one"]), [b"one"]);
    }
}
