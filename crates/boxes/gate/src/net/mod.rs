//! The network at the edge of a box. A box has only its own loopback unless one of these is asked for.
//!
//! ```text
//!              box                |            gate             |     host
//!  server <-- dialer <------------+-- relay, datagrams <--------+-- published port
//!  client --> eth0 ---- frames ---+-> uplink: filter --> passt -+-> the world
//!                                 |           '--> diversion ---+-> the proxy for keys
//!  client --> loopback, a port ---+-> relay --------------------+-> that port of the host's loopback
//!  ssh --> a Unix socket ---------+-> ssh_agent ----------------+-> the caller's agent
//!  resolver --> loopback, port 53 +-> dns ----------------------+-> the host's name servers
//! ```
//!
//! Every byte passes through this process, and nothing that the box can configure opens another way.

mod addresses;
mod capacity;
mod datagrams;
mod delay_queue;
mod dialer;
mod direction;
mod diversion;
mod dns;
mod error;
mod events;
mod filter;
mod frame;
mod host;
mod link;
mod listener;
mod lookups;
mod names;
mod netlink;
mod outgoing;
mod passt;
mod passt_probe;
mod passt_quirks;
mod quarantine;
mod refusal;
mod relay;
mod resolv_conf;
mod routes;
mod spec;
mod ssh_agent;
mod switch;
mod unreachable;
mod uplink;
mod wire;
mod worker;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_base::{Context, OrLog, Result};
use cordon_sys::fd_budget::Share;
use cordon_sys::netns::SocketMaker;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::addresses::is_own;
use self::capacity::{Capacity, Traffic};
use self::datagrams::DatagramRelay;
use self::dialer::Dialer;
use self::diversion::Diversion;
pub use self::diversion::Interceptor;
use self::dns::Dns;
pub use self::events::{Crossing, Departure, FlowEvent, FlowHook, Visitor, Way};
use self::filter::Filter;
use self::passt::Passt;
pub use self::quarantine::Quarantine;
pub use self::refusal::{Reason, Refusal};
use self::relay::{Lead, StreamRelay};
use self::resolv_conf::{GATE_DNS, ResolvConf};
pub use self::spec::{Allow, BadSpec, Outbound, Publish, Secret, Transport};
use self::switch::{Switch, UdpClients};
pub use self::unreachable::attempts_without_network;
use self::uplink::Uplink;
use self::worker::Worker;
use crate::hold::Hold;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The host's side of a box's network: all that can be refused before there is a box.
pub struct Prepared {
    streams: Vec<(TcpListener, u16)>,
    datagrams: Vec<(std::net::UdpSocket, u16)>,
    /// The published addresses that are not loopback.
    open: Vec<IpAddr>,
    outbound: Option<(Filter, Passt)>,
    card: Option<OwnedFd>,
    interceptor: Option<Interceptor>,
    host_ports: Vec<u16>,
    /// The socket in the box, and the path of the caller's.
    ssh_agent: Option<(UnixListener, PathBuf)>,
}

/// A running box's network. Dropping it closes it, once what the box has sent is delivered.
#[derive(Default)]
pub struct Network {
    _streams: Option<StreamRelay>,
    _datagrams: Option<DatagramRelay>,
    outbound: Option<(Arc<Filter>, Dns, Uplink)>,
    _switch: Option<Switch>,
    _ssh_agent: Option<Worker>,
    dialer: Option<Arc<Dialer>>,
}

impl Prepared {
    /// Binds the published ports and starts passt. It starts no thread.
    pub fn new(published: &[Publish], outbound: Outbound) -> Result<Self> {
        let (mut streams, mut datagrams) = (Vec::new(), Vec::new());
        for &port in published {
            let unavailable = |cause| error::cannot_publish(port, &cause);
            match port.transport {
                Transport::Tcp => streams.push((listener::on_host(port.host).map_err(unavailable)?, port.inside)),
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
        Ok(Self {
            streams,
            datagrams,
            open,
            outbound,
            card: None,
            interceptor: None,
            host_ports: Vec::new(),
            ssh_agent: None,
        })
    }

    /// Has the network serve a machine in place of the box's own processes. Each message on `card` is a frame.
    #[must_use]
    pub fn for_machine(self, card: OwnedFd) -> Self {
        Self { card: Some(card), ..self }
    }

    /// Lets the box reach these hosts by HTTPS, and gives `interceptor` each connection that may be to one of them. The
    /// network must have been prepared with a way out, if only one with no rules.
    #[must_use]
    pub fn intercepting(self, hosts: Vec<String>, interceptor: Interceptor) -> Self {
        self.outbound.as_ref().expect("there is a way out").0.intercept(hosts);
        Self { interceptor: Some(interceptor), ..self }
    }

    /// Has each of these TCP ports of the box's loopback lead to the same port of the host's.
    pub fn with_host_ports(self, host_ports: Vec<u16>) -> Result<Self> {
        match host_ports.iter().find(|port| self.streams.iter().any(|(_, inside)| inside == *port)) {
            Some(&port) => Err(error::port_leads_both_ways(port)),
            None => Ok(Self { host_ports, ..self }),
        }
    }

    /// Has the ssh agent at the path `agent` list keys and sign for the clients of `listener`.
    #[must_use]
    pub fn with_ssh_agent(self, listener: UnixListener, agent: PathBuf) -> Self {
        Self { ssh_agent: Some((listener, agent)), ..self }
    }

    /// Whether there is no way in or out.
    pub fn is_closed(&self) -> bool {
        let has_ports = !(self.streams.is_empty() && self.datagrams.is_empty() && self.host_ports.is_empty());
        !has_ports && self.outbound.is_none() && self.ssh_agent.is_none()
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
        if self.card.is_some() { (addresses::GATE_V4, GATE_DNS.port()).into() } else { GATE_DNS }
    }

    /// Connects the box that has these namespaces, and whose loopback is up. Root's boxes have no `user` namespace.
    pub fn connect(
        self,
        user: Option<BorrowedFd>,
        net: BorrowedFd,
        hold: &Hold,
        on_event: FlowHook,
    ) -> Result<Network> {
        if self.is_closed() {
            return Ok(Network::default());
        }
        let (name_server, ipv6) = (self.name_server(), self.has_ipv6());
        let Self { streams, datagrams, open, outbound, card, interceptor, host_ports, ssh_agent } = self;
        // Should this fail, fewer are served at once.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).or_log("raise the limit on open files");
        let traffic = Traffic {
            tcp_ports: streams.len() + LOOPBACK.len() * host_ports.len(),
            udp_ports: datagrams.len(),
            has_name_server: outbound.is_some(),
            is_intercepted: interceptor.is_some(),
            has_ssh_agent: ssh_agent.is_some(),
        };
        let capacity = Capacity::new(Share::Network.size(), &traffic);

        let inside = Arc::new(SocketMaker::new(user, Some(net)).cannot("enter the box's network")?);
        let add_veth = |ipv4, ipv6| link::add_veth(&inside, user, ipv4, ipv6);
        let udp_clients = UdpClients::default();
        let plugged = match card {
            Some(card) => {
                let tcp_ports = streams.iter().map(|(_, port)| *port).collect();
                add_veth(addresses::GATE_V4, ipv6.then_some(addresses::GATE_V6))
                    .and_then(|namespace| Switch::start(&card, namespace, tcp_ports, Arc::clone(&udp_clients)))
                    .map(|(switch, source)| (Some(switch), Some((card, source))))
            }
            None if outbound.is_none() => Ok((None, None)),
            None => add_veth(addresses::BOX_V4, ipv6.then_some(addresses::BOX_V6))
                .and_then(|end| Ok((None, Some((end.as_fd().try_clone_to_owned()?, end))))),
        };
        let (switch, wire) = plugged.cannot("give the box a network interface")?;
        let outbound = outbound.zip(wire).map(|((filter, passt), wire)| {
            let filter = Arc::new(filter);
            let dns = Dns::start(
                &inside,
                name_server,
                capacity.questions,
                Arc::clone(&filter),
                hold.clone(),
                on_event.clone(),
            )
            .cannot("serve DNS to the box")?;
            let interception = interceptor.map(|interceptor| Diversion::new(user, ipv6, capacity.calls, interceptor));
            let interception = interception.transpose().cannot("lead the box's HTTPS to the proxy")?;
            let uplink = Uplink::start(
                wire,
                passt,
                interception,
                Arc::clone(&filter),
                Arc::clone(&inside),
                hold.clone(),
                on_event.clone(),
            )
            .cannot("connect the box to passt")?;
            Result::<_>::Ok((filter, dns, uplink))
        });
        let outbound = outbound.transpose()?;
        let ssh_agent =
            ssh_agent.map(|(listener, agent)| ssh_agent::start(listener, agent, capacity.agent_clients, hold.clone()));
        let ssh_agent = ssh_agent.transpose().cannot("serve the ssh agent to the box")?;
        let mut network = Network { outbound, _switch: switch, _ssh_agent: ssh_agent, ..Network::default() };
        let mut streams = Vec::from_iter(streams.into_iter().map(|(listener, port)| (listener, Lead::Published(port))));
        for address in host_ports.iter().flat_map(|&port| LOOPBACK.map(|address| SocketAddr::new(address, port))) {
            match listener::inside(&inside, address) {
                Err(error) if address.is_ipv6() && lacks_ipv6(&error) => {}
                listener => {
                    streams.push((listener.cannot(format_args!("listen at {address} in the box"))?, Lead::ToHost))
                }
            }
        }
        if streams.is_empty() && datagrams.is_empty() {
            return Ok(network);
        }
        let dialer = match network._switch {
            Some(_) => Dialer::to_machine(inside, udp_clients, ipv6),
            None => Dialer::to_box(inside, &open),
        };
        let dialer = Arc::new(dialer.cannot("route replies to the clients of published ports")?);
        if !streams.is_empty() {
            let relay =
                StreamRelay::start(streams, capacity.connections, Arc::clone(&dialer), hold.clone(), on_event.clone());
            network._streams = Some(relay.cannot("relay TCP ports")?);
        }
        if !datagrams.is_empty() {
            let relay =
                DatagramRelay::start(datagrams, capacity.udp_clients, Arc::clone(&dialer), hold.clone(), on_event);
            network._datagrams = Some(relay.cannot("publish UDP ports")?);
        }
        network.dialer = Some(dialer);
        Ok(network)
    }
}

fn lacks_ipv6(error: &std::io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL))
}

impl Network {
    pub fn has_outbound(&self) -> bool {
        self.outbound.is_some()
    }

    /// Lets the box reach these places as well, if it has outbound network.
    pub fn allow(&self, rules: Vec<Allow>) {
        if let Some((filter, ..)) = &self.outbound {
            filter.widen(rules);
        }
    }

    /// The published ports from which clients were kept, because the server listens on the box's loopback alone.
    pub fn loopback_only(&self) -> Vec<u16> {
        self.dialer.iter().flat_map(|dialer| dialer.loopback_only()).collect()
    }
}
