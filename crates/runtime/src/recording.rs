//! What the recordings of processes and of machines have in common.

use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use cordon_gate::net::{self, Crossing, FlowEvent, FlowHook, Transport};
use cordon_log::schema::{AlarmSources, Departure, Fact, Refusal, Visitor};
use cordon_log::{Catalog, Tuning};
use cordon_store::Home;

use crate::spec::Protection;

/// The recordings in a state directory.
pub fn catalog(home: &Home) -> Catalog {
    let tuning = Tuning {
        on_writer_thread: cordon_sys::process::never_preempt,
        start_writeback: cordon_sys::writeback::start,
        wait_for_writeback: cordon_sys::writeback::wait,
    };
    Catalog::tuned(home.path(), tuning)
}

/// What a recording's header says of its run's protection.
pub fn watch(protection: &Protection, is_restart: bool) -> AlarmSources {
    AlarmSources { has_guard: protection.guard.is_some(), has_variants: protection.lockstep.is_some(), is_restart }
}

/// A command line as a recording's header has it.
pub fn words(argv: &[std::ffi::OsString]) -> Vec<Vec<u8>> {
    argv.iter().map(|word| word.as_bytes().to_vec()).collect()
}

/// An address as a log has it, where an IPv4 address is never spelt in IPv6.
pub fn plain_address(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Returns a hook for the gate, and the facts that it makes for the recorder to log. Crossings go to `witness` instead.
pub fn flow_log(witness: impl Fn(Crossing) + Send + Sync + 'static) -> (FlowHook, Receiver<Fact>) {
    let (sender, receiver) = channel();
    let plain = |address| plain_address(address).to_string();
    let hook = move |event: FlowEvent| {
        let fact = match event {
            FlowEvent::Crossing(crossing) => return witness(crossing),
            FlowEvent::Visitor(net::Visitor { transport, from, seen_as, port }) => {
                let (is_stream, seen_as) = (transport == Transport::Tcp, plain(seen_as));
                Fact::Visitor(Visitor { is_stream, seen_as, port: port.into(), from: plain(from) })
            }
            FlowEvent::Departure(net::Departure { transport, port, peer, length, sequence, opens, host }) => {
                Fact::Departure(Departure {
                    is_stream: transport == Transport::Tcp,
                    port: port.into(),
                    peer: plain(peer),
                    length: length as u32,
                    sequence,
                    opens,
                    host,
                })
            }
            FlowEvent::Refusal { refusal, port, peer } => Fact::Refusal(Refusal {
                host: Some(refusal.host),
                host_port: refusal.port.map(u32::from),
                port: port.into(),
                peer: plain(peer),
                ..Refusal::default()
            }),
        };
        // Nobody listens if the run is not recorded, or once it has ended.
        drop(sender.send(fact));
    };
    (Arc::new(hook), receiver)
}
