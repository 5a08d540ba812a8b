//! The network at the edge of a box. A box has only its own loopback unless one of these is asked for.
//!
//! ```text
//!              box                |            gate             |     host
//!  server <-- loopback <----------+-- relay, datagrams <--------+-- published port
//!  client --> eth0 ---- frames ---+-> uplink: filter --> passt -+-> the world
//!  resolver --> loopback, port 53 +-> dns ----------------------+-> the host's name servers
//! ```
//!
//! Every byte passes through this process, and nothing that the box can configure opens another way.

mod datagrams;
mod direction;
mod dns;
mod error;
mod filter;
mod frame;
mod link;
mod mend;
mod outgoing;
mod passt;
mod relay;
mod resolv_conf;
mod spec;
mod uplink;
mod visitors;
mod worker;

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use cordon_sys::netns::SocketMaker;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::datagrams::DatagramRelay;
use self::dns::Dns;
use self::error::Context;
pub use self::error::{Error, Result};
use self::filter::Filter;
pub use self::filter::Refusal;
use self::passt::Passt;
use self::relay::StreamRelay;
use self::resolv_conf::ResolvConf;
pub use self::spec::{Allow, BadSpec, Outbound, Publish, Transport};
use self::uplink::Uplink;
pub use self::visitors::{Greeter, Visitor};
use crate::hold::Hold;

/// The host's side of a box's network: all that can be refused before there is a box.
pub struct Prepared {
    streams: Vec<(std::net::TcpListener, u16)>,
    datagrams: Vec<(std::net::UdpSocket, u16)>,
    outbound: Option<(Filter, Passt)>,
}

/// A running box's network. Dropping it closes it, once what the box has sent is delivered.
pub struct Network {
    _streams: Option<StreamRelay>,
    _datagrams: Option<DatagramRelay>,
    outbound: Option<(Arc<Filter>, Dns, Uplink)>,
}

impl Prepared {
    /// Binds the published ports and starts passt. It starts no thread.
    pub fn new(published: &[Publish], outbound: Outbound) -> Result<Self> {
        let (mut streams, mut datagrams) = (Vec::new(), Vec::new());
        for &port in published {
            let unavailable = |cause| Error::Publish { port, cause };
            match port.transport {
                Transport::Tcp => streams.push((relay::listen(port.host).map_err(unavailable)?, port.inside)),
                Transport::Udp => {
                    datagrams.push((std::net::UdpSocket::bind(port.host).map_err(unavailable)?, port.inside))
                }
            }
        }
        let outbound = Filter::new(outbound).map(|filter| Passt::start().map(|passt| (filter, passt))).transpose()?;
        Ok(Self { streams, datagrams, outbound })
    }

    /// What the box must have as `/etc/resolv.conf`, if it has outbound network.
    pub fn resolv_conf(&self) -> Option<String> {
        self.outbound.as_ref().map(|_| ResolvConf::of_host().for_box())
    }

    /// Connects the box that has these namespaces, and whose loopback is up. Root's boxes have no `user` namespace.
    pub fn connect(self, user: Option<BorrowedFd>, net: BorrowedFd, hold: &Hold, greet: Greeter) -> Result<Network> {
        let Self { streams, datagrams, outbound } = self;
        if streams.is_empty() && datagrams.is_empty() && outbound.is_none() {
            return Ok(Network { _streams: None, _datagrams: None, outbound: None });
        }
        // Each connection takes two descriptors. Should this fail, fewer are served at once.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

        let inside = Arc::new(SocketMaker::new(user, Some(net)).cannot("enter the box's network")?);
        let outbound = outbound.map(|(filter, passt)| {
            let filter = Arc::new(filter);
            let wire =
                link::plug_in(&inside, user, net, passt.has_ipv6()).cannot("give the box a network interface")?;
            let dns = Dns::start(&inside, Arc::clone(&filter), hold.clone()).cannot("serve DNS to the box")?;
            let uplink = Uplink::start(wire, passt, Arc::clone(&filter), Arc::clone(&inside), hold.clone())
                .cannot("connect the box to passt")?;
            Ok((filter, dns, uplink))
        });
        let outbound = outbound.transpose()?;
        let streams = (!streams.is_empty())
            .then(|| StreamRelay::start(streams, Arc::clone(&inside), hold.clone(), greet.clone()));
        let datagrams = (!datagrams.is_empty()).then(|| DatagramRelay::start(datagrams, inside, hold.clone(), greet));
        Ok(Network {
            _streams: streams.transpose().cannot("publish TCP ports")?,
            _datagrams: datagrams.transpose().cannot("publish UDP ports")?,
            outbound,
        })
    }
}

impl Network {
    /// The first few places that the box tried to reach and was refused.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.outbound.as_ref().map(|(filter, ..)| filter.refusals()).unwrap_or_default()
    }
}
