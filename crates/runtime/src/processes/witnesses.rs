//! Showing a recording's witnesses what crosses the gate.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;

use cordon_gate::hold::Destination;
use cordon_gate::net::{self, Crossing};
use cordon_gate::stdio::Watch;
use cordon_log::schema::{Testimony, Witnessed};
use cordon_witness::{Channel, Ends, Gate, Network, Segment, Way, describe};

use crate::recording::plain_address;

/// The witnesses at the gate of a box, which may have a network, and ports that lead to the host's.
pub fn at_gate(has_network: bool, host_ports: BTreeSet<u16>) -> Arc<Gate> {
    Arc::new(Gate::new(Network::new(has_network.then_some(net::is_own), host_ports)))
}

pub fn show_crossing(gate: &Gate, crossing: Crossing) {
    let way = |way| if way == net::Way::Out { Way::Out } else { Way::In };
    let ends = |port, peer: SocketAddr| Ends { port, peer: plain_address(peer) };
    let mut network = gate.network.lock();
    match crossing {
        Crossing::Opened { connection, port, peer, client } => {
            network.open_relayed(connection, ends(port, peer), plain_address(client.unwrap_or(peer)));
        }
        Crossing::Data { connection, way: it, bytes } => network.see_relayed(connection, way(it), bytes),
        Crossing::Ended { connection, taken } => network.end_relayed(connection, taken),
        Crossing::Closed { connection } => network.close_relayed(connection),
        Crossing::Segment { port, peer, way: it, sequence, syn, fin, rst, bytes } => {
            network.see_segment(
                ends(port, peer),
                way(it),
                &Segment { sequence, opens: syn, ends: fin, resets: rst, bytes },
            );
        }
        Crossing::StandIn { peer, client } => network.stand_in(plain_address(peer), client.map(plain_address)),
        Crossing::Datagram { peer, way: it, bytes } => network.see_datagram(plain_address(peer), way(it), bytes),
    }
}

pub fn watch_output(gate: Arc<Gate>) -> Watch {
    Box::new(move |destination, end| {
        let channel = match destination {
            Destination::Terminal => Channel::Terminal,
            Destination::Descriptor(number) => Channel::Output(number),
            Destination::Error => Channel::Output(2),
            _ => Channel::Output(1),
        };
        gate.stdio.lock().watch(channel, end)?;
        let gate = Arc::clone(&gate);
        Ok(Box::new(move |bytes| gate.stdio.lock().see(channel, bytes)))
    })
}

/// The thread that shows the witnesses the client's copy of one input.
pub struct InputWatcher {
    copy: Arc<UnixStream>,
    thread: JoinHandle<io::Result<()>>,
}

impl InputWatcher {
    pub fn start(gate: Arc<Gate>, number: RawFd, pipe: BorrowedFd, copy: OwnedFd) -> io::Result<Self> {
        gate.stdio.lock().watch(Channel::Input(number), pipe)?;
        let copy = Arc::new(UnixStream::from(copy));
        let (source, mut chunk) = (Arc::clone(&copy), vec![0; 64 << 10]);
        let show = move || {
            loop {
                match (&*source).read(&mut chunk) {
                    Ok(0) => return Ok(()),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    length => gate.stdio.lock().see(Channel::Input(number), &chunk[..length?]),
                }
            }
        };
        Ok(Self { copy, thread: std::thread::Builder::new().name("input".into()).spawn(show)? })
    }

    /// Waits until all that has been copied so far is shown.
    pub fn finish(self) -> io::Result<()> {
        self.copy.shutdown(Shutdown::Read)?;
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// The lines that mark the recording `name` at the end of its run, each after a newline, given what its witnesses saw
/// and their `first` contradictions.
pub fn verdict(name: &impl std::fmt::Display, (witnessed, first): &(Witnessed, Vec<Testimony>)) -> String {
    if witnessed.contradictions == 0 {
        let unconfirmed = format!("\nsome of it could not be confirmed; `cordon verify {name}` says what");
        return if witnessed.doubts == 0 { String::new() } else { unconfirmed };
    }
    let lines: String = first.iter().map(|testimony| format!("\n  {}", describe(testimony))).collect();
    format!(
        "\nits witnesses contradict it: the program acted unlogged, or forged its log{lines}\n\
         `cordon verify {name}` shows all that they saw; with --strict, a program can do neither"
    )
}
