//! A small network for one test, cut off from any other.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use cordon_testkit::Scene;
use rustix::thread::move_into_link_name_space;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

const INSIDE: &str = "CORDON_TEST_IN_WORLD";

/// This host and one beyond it, with addresses that are set aside for documentation, or link-local. Descriptor 9 keeps
/// the far host's namespace.
const WIRING: &str = "touch far; unshare --net=far true; exec 9<far; umount -l far
    ip link set lo up; ip link add wire type veth peer name end netns /proc/self/fd/9; ip link set wire up
    for a in 203.0.113.1/24 169.254.7.7/16; do ip address add $a dev wire; done
    for a in 2001:db8::1/64 fe80::7/64; do ip address add $a dev wire nodad; done
    nsenter --net=/proc/self/fd/9 sh -ec 'ip link set lo up; ip link set end up
        for a in 203.0.113.10/24 203.0.113.11/24; do ip address add $a dev end; done
        for a in 2001:db8::10/64 fe80::10/64; do ip address add $a dev end nodad; done'
    ip route add default via 203.0.113.254; ip route add default via 2001:db8::fe
    printf 'nameserver 127.0.0.1\nsearch test\n' >resolv.conf; mount --bind resolv.conf /etc/resolv.conf
    printf '203.0.113.11 static.test\n203.0.113.1 this.test\n' >hosts; mount --bind hosts /etc/hosts";

const ZONE: [(&str, &str); 6] = [
    ("one.test", "203.0.113.10"),
    ("two.test", "203.0.113.11"),
    ("six.test", "2001:db8::10"),
    ("www.one.test", "203.0.113.10"),
    ("inward.test", "127.0.0.1"),
    ("rebound.test", "203.0.113.1"),
];

/// What the world's servers have been sent.
#[derive(Clone, Default)]
pub struct World {
    /// The names asked of the name server.
    pub questions: Arc<Mutex<Vec<String>>>,
    /// For each connection or datagram, the address that it came to.
    pub visits: Arc<Mutex<Vec<SocketAddr>>>,
}

/// Runs the calling test again in new namespaces, and there runs `body`.
pub fn in_world(body: impl FnOnce(&World)) {
    if std::env::var_os(INSIDE).is_some() {
        let world = World::default();
        world.serve_names();
        return body(&world);
    }
    let (scratch, test) = (Scene::caller(), thread::current());
    let mut unshare = Command::new("unshare");
    if !scratch.is_root() {
        unshare.args(["--map-current-user", "--keep-caps"]);
    }
    unshare.args(["--net", "--mount", "sh", "-ec", &format!("PATH=$PATH:/usr/sbin; {WIRING}; exec \"$@\""), "sh"]);
    unshare.arg(std::env::current_exe().unwrap()).args(["--exact", test.name().unwrap()]);
    let done = unshare.env(INSIDE, "1").current_dir(&scratch.work).output().unwrap();
    let report = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(done.status.success() && report.contains("1 passed"), "{report}");
}

/// Does `work` on the far host. The sockets and processes that it makes stay there.
pub fn far_away<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let enter = || move_into_link_name_space(File::open("/proc/self/fd/9").unwrap().as_fd(), None).unwrap();
    thread::scope(|scope| scope.spawn(|| (enter(), work()).1).join().unwrap())
}

impl World {
    /// Sends back whatever comes to `address` on the far host, by TCP once it has all come, and by UDP.
    pub fn echo(&self, address: &str) {
        far_away(|| self.echo_here(address));
    }

    pub fn echo_here(&self, address: &str) {
        let (tcp, udp) = (TcpListener::bind(address).unwrap(), UdpSocket::bind(address).unwrap());
        let (address, visits) = (tcp.local_addr().unwrap(), Arc::clone(&self.visits));
        thread::spawn(move || {
            for mut stream in tcp.incoming().flatten() {
                let mut all = Vec::new();
                let _ = stream.read_to_end(&mut all);
                visits.lock().unwrap().push(address);
                let _ = stream.write_all(&all);
            }
        });
        let visits = Arc::clone(&self.visits);
        serve_datagrams(udp, move |datagram| {
            visits.lock().unwrap().push(address);
            datagram.to_vec()
        });
    }

    fn serve_names(&self) {
        let (tcp, world) = (TcpListener::bind("127.0.0.1:53").unwrap(), self.clone());
        thread::spawn(move || {
            for mut stream in tcp.incoming().flatten() {
                let mut query = [0; 512];
                let length = stream.read(&mut query).unwrap();
                let answer = world.answer(&query[2..length]);
                stream.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).unwrap();
            }
        });
        let world = self.clone();
        serve_datagrams(UdpSocket::bind("127.0.0.1:53").unwrap(), move |query| world.answer(query));
    }

    fn answer(&self, query: &[u8]) -> Vec<u8> {
        let mut packet = Packet::parse(query).unwrap().into_reply();
        packet.set_flags(PacketFlag::RECURSION_AVAILABLE);
        let question = packet.questions[0].clone();
        let name = question.qname.to_string();
        let data = match ZONE.iter().find(|(known, _)| *known == name).map(|(_, address)| address.parse().unwrap()) {
            Some(IpAddr::V4(address)) => (question.qtype == QTYPE::TYPE(TYPE::A)).then(|| RData::A(address.into())),
            Some(IpAddr::V6(address)) => {
                (question.qtype == QTYPE::TYPE(TYPE::AAAA)).then(|| RData::AAAA(address.into()))
            }
            None => {
                *packet.rcode_mut() = RCODE::NameError;
                None
            }
        };
        packet.answers.extend(data.map(|data| ResourceRecord::new(question.qname, CLASS::IN, 60, data)));
        self.questions.lock().unwrap().push(name);
        packet.build_bytes_vec().unwrap()
    }
}

fn serve_datagrams(socket: UdpSocket, answer: impl Fn(&[u8]) -> Vec<u8> + Send + 'static) {
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer) {
            let _ = socket.send_to(&answer(&buffer[..length]), peer);
        }
    });
}

/// Sends all of `request`, and returns all of the reply.
pub fn exchange(address: &str, request: &[u8]) -> std::io::Result<Vec<u8>> {
    let (mut stream, mut reply) = (TcpStream::connect(address)?, Vec::new());
    stream.write_all(request)?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_end(&mut reply).map(|_| reply)
}

/// Sends a datagram from the address `from`. Returns the socket's whole address, and the reply.
pub fn ask_by_udp(from: &str, address: &str) -> (SocketAddr, Option<String>) {
    let (client, mut reply) = (UdpSocket::bind((from, 0)).unwrap(), [0; 99]);
    client.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    client.send_to(b"who?", address).unwrap();
    let length = client.recv(&mut reply).ok();
    (client.local_addr().unwrap(), length.map(|length| String::from_utf8_lossy(&reply[..length]).into()))
}
