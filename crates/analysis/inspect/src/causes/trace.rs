//! The search through a history's flows.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use cordon_base::{Diagnostic, Result, escape};

use crate::History;
use crate::history::{Address, Flow, How, Node, NodeId, Side};

/// What nearly every program reads. A file here is left out unless the run had changed it.
const SYSTEM_FOLDERS: [&str; 10] = [
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/lib",
    "/lib64",
    "/usr/share",
    "/usr/include",
    "/proc",
    "/sys",
    "/run/cordon",
];
const SYSTEM_FILES: [&str; 5] =
    ["/etc/ld.so.cache", "/etc/locale.alias", "/etc/localtime", "/etc/nsswitch.conf", "/etc/ssl/openssl.cnf"];

#[derive(Clone, Debug)]
pub enum Subject {
    /// Absolute.
    File(PathBuf),
    Process(u32),
    /// The connections with this host, or host and port, or Unix socket.
    Peer(String),
    /// Whatever the timeline's entry with this number is about.
    Event(u64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Question {
    pub is_forward: bool,
    /// Going back, nothing after this event counts; going forward, nothing before it.
    pub at: Option<u64>,
    /// Leave in the system's own files.
    pub is_exhaustive: bool,
}

pub struct Trace<'a> {
    pub(crate) history: &'a History,
    pub(super) is_forward: bool,
    pub(crate) roots: Vec<NodeId>,
    /// For each node that was reached, its links away from the roots: the latest first going back, else the earliest.
    pub(crate) links: BTreeMap<NodeId, Vec<Link>>,
    /// How many of the system's own files were left out.
    pub(super) left_out: usize,
}

/// All the flows that mattered between two nodes.
pub(crate) struct Link {
    /// The node that is further from the roots.
    pub far: NodeId,
    pub how: BTreeSet<How>,
    /// When the first of them began going forward, or the last going back.
    pub event: u64,
    /// The link matters to any deadline from the first of these on, and gives the far node the second.
    pub(super) deadlines: (u64, u64),
}

impl<'a> Trace<'a> {
    pub fn new(history: &'a History, subject: &Subject, mut question: Question) -> Result<Self> {
        if let Subject::Event(event) = subject
            && !question.is_forward
        {
            question.at.get_or_insert(*event);
        }
        Ok(Self::from_roots(history, roots(history, subject, question)?, question))
    }

    pub(crate) fn from_roots(history: &'a History, roots: Vec<NodeId>, question: Question) -> Self {
        // Going forward is going back with each flow, and time, turned round.
        let turn = |event: u64| if question.is_forward { !event } else { event };
        let facing = |flow: &Flow| match question.is_forward {
            true => Flow { from: flow.to, to: flow.from, first: !flow.last, last: !flow.first, ..*flow },
            false => *flow,
        };
        let mut flows = Vec::from_iter(history.flows.iter().map(facing));
        flows.sort_by_key(|flow| flow.to);

        // The latest deadline comes first, so each node is done once, with the latest that it will get.
        let start = question.at.map_or(u64::MAX, turn);
        let mut ahead = BinaryHeap::from_iter(roots.iter().map(|root| (start, true, *root)));
        let mut links = BTreeMap::new();
        while let Some((deadline, is_root, node)) = ahead.pop() {
            if links.contains_key(&node) {
                continue;
            }
            let inward =
                flows[flows.partition_point(|flow| flow.to < node)..].iter().take_while(|flow| flow.to == node);
            let inward = inward.filter(|_| is_root || !history[node].is_edge_of_box());
            let mut found: HashMap<NodeId, Link> = HashMap::new();
            // Deleting a file tells no reader anything.
            for flow in
                inward.filter(|it| it.first <= deadline && (it.how != How::Delete || is_root || question.is_forward))
            {
                let link = found.entry(flow.from).or_insert(Link {
                    far: flow.from,
                    how: BTreeSet::new(),
                    event: 0,
                    deadlines: (u64::MAX, 0),
                });
                link.how.insert(flow.how);
                link.event = link.event.max(if question.is_forward { flow.last.min(deadline) } else { flow.first });
                link.deadlines = (link.deadlines.0.min(flow.first), link.deadlines.1.max(flow.last.min(deadline)));
                ahead.push((flow.last.min(deadline), false, flow.from));
            }
            let mut found = Vec::from_iter(found.into_values());
            found.sort_by_key(|link| (!link.event, link.far));
            for link in found.iter_mut() {
                link.event = turn(link.event);
            }
            links.insert(node, found);
        }
        let mut trace = Self { history, is_forward: question.is_forward, roots, links, left_out: 0 };
        if !question.is_exhaustive && !question.is_forward {
            trace.leave_out_the_system();
        }
        trace
    }

    fn leave_out_the_system(&mut self) {
        let is_untouched = |node: &NodeId| {
            self.links[node].is_empty() && matches!(&self.history[*node], Node::File(file) if file.is_from_host)
        };
        let is_telling = |link: &&Link| match &self.history[link.far] {
            // A program's command line already says which file it is.
            Node::File(file) if is_untouched(&link.far) => {
                !link.how.contains(&How::Load) && !is_the_systems(file.path())
            }
            _ => true,
        };
        let telling = self.links.values().flatten().filter(is_telling).map(|link| link.far);
        let kept = BTreeSet::from_iter(telling.chain(self.roots.iter().copied()));
        self.left_out = self.links.len() - kept.len();
        self.links.retain(|node, _| kept.contains(node));
        for links in self.links.values_mut() {
            links.retain(|link| kept.contains(&link.far));
        }
    }

    /// The files among the causes that were there before the run.
    pub fn inherited_files(&self) -> impl Iterator<Item = &Path> {
        self.links.keys().filter_map(|node| match &self.history[*node] {
            Node::File(file) if file.is_from_host => file.names.first().map(|(_, path)| &**path),
            _ => None,
        })
    }

    /// Where the search came to the edge of the box, the nearest in time first.
    pub(crate) fn edges_of_box(&self) -> Vec<NodeId> {
        let is_edge = |link: &&Link| self.history[link.far].is_edge_of_box() && !self.roots.contains(&link.far);
        let mut found = Vec::from_iter(self.links.values().flatten().filter(is_edge));
        found.sort_by_key(|link| if self.is_forward { link.event } else { !link.event });
        let mut seen = BTreeSet::new();
        found.into_iter().map(|link| link.far).filter(|node| seen.insert(*node)).collect()
    }

    /// Each link, with the node that it starts at and the one that it leads to.
    pub(crate) fn edges(&self) -> impl Iterator<Item = (NodeId, NodeId, &Link)> {
        let all = self.links.iter().flat_map(|(near, links)| links.iter().map(|link| (*near, link)));
        all.map(|(near, link)| if self.is_forward { (near, link.far, link) } else { (link.far, near, link) })
    }
}

fn is_the_systems(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().chain(&SYSTEM_FILES).any(|known| path.starts_with(known))
}

fn roots(history: &History, subject: &Subject, Question { is_forward, at, .. }: Question) -> Result<Vec<NodeId>> {
    let until = at.filter(|_| !is_forward).unwrap_or(u64::MAX);
    let by_then = if until == u64::MAX { String::new() } else { format!(" by event {until}") };
    let (found, cause): (Vec<NodeId>, _) = match subject {
        Subject::File(path) => {
            let mut named = history.files_named(path, until);
            // Going back, only the latest file of that name is meant.
            let meant = named.split_off(if is_forward { 0 } else { named.len().saturating_sub(1) });
            (meant, format!("the run had not touched {}{by_then}", escape(path)))
        }
        Subject::Process(pid) => {
            history.check_pid(*pid)?;
            let latest = history.programs().rfind(|(_, it)| it.pid == *pid && it.began.event <= until);
            let meant = latest.map(|(id, program)| if is_forward { program.process } else { id });
            (meant.into_iter().collect(), format!("process {pid} had not started{by_then}"))
        }
        Subject::Peer(text) => {
            (connections_with(history, text)?, format!("the run had no connection with {}", escape(text)))
        }
        Subject::Event(event) => {
            let meant = history.entries.iter().filter(|entry| entry.at.event == *event).map(|entry| entry.on);
            (meant.take(1).collect(), format!("the timeline has no entry at event {event}"))
        }
    };
    if found.is_empty() { Err(Diagnostic::new(cause, "`cordon timeline` shows what it did")) } else { Ok(found) }
}

/// Those with an address, a name or a Unix socket, and a port if one is given.
pub fn connections_with(history: &History, text: &str) -> Result<Vec<NodeId>> {
    let (host, port) = match text.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
        Some((host, Ok(port))) if text.parse::<IpAddr>().is_err() => (host, Some(port)),
        _ => (text, None),
    };
    let literal = host.trim_matches(['[', ']']).parse::<IpAddr>().ok().map(|it| it.to_canonical());
    let addresses = BTreeSet::from_iter(literal.map_or_else(|| history.hosts.addresses(host), |it| vec![it]));
    let has_ends = |it: SocketAddr| addresses.contains(&it.ip()) && port.is_none_or(|port| port == it.port());
    let is_meant = |address: Address| address.internet().map_or_else(|| address.to_string() == text, has_ends);
    let meant = history.connections().filter(|(_, connection)| {
        let mut peers = [Side::Client, Side::Server].into_iter().filter(|side| connection.inside() != Some(*side));
        peers.any(|side| is_meant(connection.address(side)))
    });
    let meant = Vec::from_iter(meant.map(|(id, _)| id));
    let is_unknown_name = meant.is_empty() && addresses.is_empty() && !text.starts_with(['/', '@']);
    if is_unknown_name && history.connections().any(|(_, it)| it.address(Side::Server).internet().is_some()) {
        let cause =
            format!("cannot tell whether the run had a connection with {}: it never looked that name up", escape(host));
        return Err(Diagnostic::new(cause, "give an address; `cordon timeline --kind connect,accept` lists the run's"));
    }
    Ok(meant)
}
