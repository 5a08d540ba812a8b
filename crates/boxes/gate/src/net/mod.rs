//! The network at the edge of a box. A box has only its own loopback unless one of these is asked for.
//!
//! ```text
//!              box                |            gate             |     host
//!  server <-- entrance <----------+-- relay, datagrams <--------+-- published port
//!  client --> eth0 ---- frames ---+-> uplink: filter --> passt -+-> the world
//!  resolver --> loopback, port 53 +-> dns ----------------------+-> the host's name servers
//! ```
//!
//! Every byte passes through this process, and nothing that the box can configure opens another way.

mod capacity;
mod datagrams;
mod direction;
mod dns;
mod entrance;
mod error;
mod events;
mod filter;
mod frame;
mod host;
mod link;
mod mend;
mod names;
mod netlink;
mod outgoing;
mod passt;
mod quarantine;
mod relay;
mod resolv_conf;
mod routes;
mod siding;
mod spec;
mod switch;
mod uplink;
mod worker;

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cordon_base::{Context, Result};
use cordon_sys::fd_budget::Share;
use cordon_sys::netns::SocketMaker;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::capacity::Capacity;
use self::datagrams::DatagramRelay;
use self::dns::Dns;
use self::entrance::Entrance;
pub use self::events::{Departure, FlowEvent, FlowHook, Visitor};
use self::filter::Filter;
pub use self::filter::Refusal;
use self::passt::Passt;
pub use self::quarantine::Quarantine;
use self::relay::StreamRelay;
use self::resolv_conf::{GATE_DNS, ResolvConf};
pub use self::spec::{Allow, BadSpec, Outbound, Publish, Transport};
use self::switch::{Switch, UdpClients};
use self::uplink::Uplink;
use crate::hold::Hold;

/// The host's side of a box's network: all that can be refused before there is a box.
pub struct Prepared {
    streams: Vec<(std::net::TcpListener, u16)>,
    datagrams: Vec<(std::net::UdpSocket, u16)>,
    /// The published addresses that are not loopback.
    open: Vec<IpAddr>,
    outbound: Option<(Filter, Passt)>,
    card: Option<OwnedFd>,
}

/// A running box's network. Dropping it closes it, once what the box has sent is delivered.
#[derive(Default)]
pub struct Network {
    _streams: Option<StreamRelay>,
    _datagrams: Option<DatagramRelay>,
    outbound: Option<(Arc<Filter>, Dns, Uplink)>,
    _switch: Option<Switch>,
    entrance: Option<Arc<Entrance>>,
}

impl Prepared {
    /// Binds the published ports and starts passt. It starts no thread.
    pub fn new(published: &[Publish], outbound: Outbound) -> Result<Self> {
        let (mut streams, mut datagrams) = (Vec::new(), Vec::new());
        for &port in published {
            let unavailable = |cause| error::cannot_publish(port, &cause);
            match port.transport {
                Transport::Tcp => streams.push((relay::listen(port.host).map_err(unavailable)?, port.inside)),
                Transport::Udp => {
                    let sockets = datagrams::listen(port.host).map_err(unavailable)?;
                    datagrams.extend(sockets.into_iter().map(|socket| (socket, port.inside)));
                }
            }
        }
        let outbound = Filter::new(outbound)
            .cannot("watch the host's addresses")?
            .map(|filter| Passt::start().map(|passt| (filter, passt)))
            .transpose()?;
        let open = published.iter().map(|port| port.host.ip()).filter(|address| !address.is_loopback()).collect();
        Ok(Self { streams, datagrams, open, outbound, card: None })
    }

    /// Has the network serve a machine in place of the box's own processes. Each message on `card` is a frame.
    #[must_use]
    pub fn for_machine(self, card: OwnedFd) -> Self {
        Self { card: Some(card), ..self }
    }

    /// Whether there is no way in or out.
    pub fn is_closed(&self) -> bool {
        self.streams.is_empty() && self.datagrams.is_empty() && self.outbound.is_none()
    }

    /// Whether `eth0` has IPv6. The clients of a machine come in that way too.
    pub fn has_ipv6(&self) -> bool {
        self.card.is_some() && self.open.iter().any(IpAddr::is_ipv6)
            || self.outbound.as_ref().is_some_and(|(_, passt)| passt.has_ipv6())
    }

    /// What the box must have as `/etc/resolv.conf`, if it has outbound network.
    pub fn resolv_conf(&self) -> Option<String> {
        self.outbound.as_ref().map(|_| ResolvConf::of_host().for_box(self.name_server()))
    }

    fn name_server(&self) -> SocketAddr {
        if self.card.is_some() { (link::GATE_V4, GATE_DNS.port()).into() } else { GATE_DNS }
    }

    /// Connects the box that has these namespaces, and whose loopback is up. Root's boxes have no `user` namespace.
    pub fn connect(self, user: Option<BorrowedFd>, net: BorrowedFd, hold: &Hold, greet: FlowHook) -> Result<Network> {
        if self.is_closed() {
            return Ok(Network::default());
        }
        let (name_server, ipv6) = (self.name_server(), self.has_ipv6());
        let Self { streams, datagrams, open, outbound, card } = self;
        // Should this fail, fewer are served at once.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let capacity = Capacity::new(Share::Network.size(), streams.len(), datagrams.len(), outbound.is_some());

        let inside = Arc::new(SocketMaker::new(user, Some(net)).cannot("enter the box's network")?);
        let plug_in = |ipv4, ipv6| link::plug_in(&inside, user, net, ipv4, ipv6);
        let udp_clients = UdpClients::default();
        let plugged = match card {
            Some(card) => {
                let tcp_ports = streams.iter().map(|(_, port)| *port).collect();
                plug_in(link::GATE_V4, ipv6.then_some(link::GATE_V6))
                    .and_then(|desk| Switch::start(&card, desk, tcp_ports, Arc::clone(&udp_clients)))
                    .map(|(switch, intake)| (Some(switch), Some((card, intake))))
            }
            None if outbound.is_none() => Ok((None, None)),
            None => plug_in(link::BOX_V4, ipv6.then_some(link::BOX_V6))
                .and_then(|end| Ok((None, Some((end.as_fd().try_clone_to_owned()?, end))))),
        };
        let (switch, wire) = plugged.cannot("give the box a network interface")?;
        let outbound = outbound.zip(wire).map(|((filter, passt), wire)| {
            let filter = Arc::new(filter);
            let dns =
                Dns::start(&inside, name_server, capacity.questions, Arc::clone(&filter), hold.clone(), greet.clone())
                    .cannot("serve DNS to the box")?;
            let uplink =
                Uplink::start(wire, passt, Arc::clone(&filter), Arc::clone(&inside), hold.clone(), greet.clone())
                    .cannot("connect the box to passt")?;
            Result::<_>::Ok((filter, dns, uplink))
        });
        let outbound = outbound.transpose()?;
        let mut network = Network { outbound, _switch: switch, ..Network::default() };
        if streams.is_empty() && datagrams.is_empty() {
            return Ok(network);
        }
        let entrance = match network._switch {
            Some(_) => Entrance::to_machine(inside, udp_clients, ipv6),
            None => Entrance::to_box(inside, &open),
        };
        let entrance = Arc::new(entrance.cannot("route replies to the clients of published ports")?);
        if !streams.is_empty() {
            let relay =
                StreamRelay::start(streams, capacity.connections, Arc::clone(&entrance), hold.clone(), greet.clone());
            network._streams = Some(relay.cannot("publish TCP ports")?);
        }
        if !datagrams.is_empty() {
            let relay =
                DatagramRelay::start(datagrams, capacity.udp_clients, Arc::clone(&entrance), hold.clone(), greet);
            network._datagrams = Some(relay.cannot("publish UDP ports")?);
        }
        network.entrance = Some(entrance);
        Ok(network)
    }
}

impl Network {
    /// The first few places that the box or its clients tried to reach, and were refused.
    pub fn refusals(&self) -> Vec<Refusal> {
        let outward = self.outbound.iter().flat_map(|(filter, ..)| filter.refusals());
        outward.chain(self.entrance.iter().flat_map(|entrance| entrance.refusals())).collect()
    }
}
