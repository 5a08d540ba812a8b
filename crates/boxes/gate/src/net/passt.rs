//! passt, which turns the box's frames into ordinary sockets on the host.

use std::fs::{self, File};
use std::io::{self, IoSlice, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use cordon_base::{Context, OrLog, Result};
use cordon_sys::netns::stdin_as_descriptor_3;
use rustix::fs::{MemfdFlags, memfd_create};

use super::addresses::{BOX_MAC, BOX_V4, BOX_V6, GATE_MAC, GATE_V4, GATE_V6};
use super::error;
use super::frame::MAX_FRAME;

/// passt insists on an interface to take addresses from, even when it has been given them all.
const WITHOUT_ROUTES: [&str; 3] = ["--ipv4-only", "--interface", "lo"];

/// A running passt. It also ends by itself when this process does, and the socket closes.
pub(super) struct Passt {
    program: PathBuf,
    child: Child,
    socket: UnixStream,
    ipv6: bool,
}

pub(super) fn find_passt() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories =
        std::env::split_paths(&path).filter(|directory| directory.is_absolute()).chain(["/usr/bin".into()]);
    directories.map(|directory| directory.join("passt")).find(|program| program.is_file())
}

fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(["--foreground", "--stderr", "--quiet", "--fd", "3"]);
    command.args(["--no-dhcp", "--no-dhcpv6", "--no-ra", "--dns", "none", "--search", "none"]);
    command.args(["--address", &BOX_V4.to_string(), "--gateway", &GATE_V4.to_string()]);
    command.args(["--mac-addr", &GATE_MAC.map(|byte| format!("{byte:02x}")).join(":")]);
    command
}

impl Passt {
    /// Starts the passt that carries a box's traffic.
    pub fn start() -> Result<Self> {
        let mut command = command(&find_passt().ok_or(error::no_passt())?);
        command.arg("--no-map-gw");
        let (ipv4, ipv6) = default_routes();
        match (ipv4, ipv6) {
            (_, true) => command.args(["--address", &BOX_V6.to_string(), "--gateway", &GATE_V6.to_string()]),
            (true, false) => command.arg("--ipv4-only"),
            (false, false) => command.args(WITHOUT_ROUTES),
        };
        Self::start_with(command, ipv4 || !ipv6, ipv6)
    }

    /// Starts a passt for which [`GATE_V4`] is the host's loopback, and which can reach nothing else. No frame of a
    /// box's may ever be sent to it.
    pub fn start_on_loopback(program: &Path) -> Result<Self> {
        let mut command = command(program);
        command.args(WITHOUT_ROUTES).args(["--outbound-if4", "lo"]);
        Self::start_with(command, true, false)
    }

    fn start_with(command: Command, ipv4: bool, ipv6: bool) -> Result<Self> {
        let (mut passt, mut stderr) = Self::spawn(command, ipv6).cannot("start passt")?;
        if let Err(error) = passt.synchronize(ipv4) {
            let mut text = String::new();
            stderr.rewind().and_then(|()| stderr.read_to_string(&mut text)).or_log("read passt's errors");
            let last = text.lines().rfind(|line| !line.is_empty() && !line.contains("to syslog"));
            return Err(error::passt_failed(&last.map_or(error.to_string(), str::to_owned)));
        }
        Ok(passt)
    }

    fn spawn(mut command: Command, ipv6: bool) -> io::Result<(Self, File)> {
        let (socket, theirs) = UnixStream::pair()?;
        // passt drops what does not fit. The kernel grants as much of this as it allows anyone.
        rustix::net::sockopt::set_socket_send_buffer_size(&theirs, 8 << 20)?;
        let stderr = File::from(memfd_create("passt", MemfdFlags::CLOEXEC)?);
        // In a process group of its own, so that Ctrl-C is for the box to handle.
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(stderr.try_clone()?).process_group(0);
        Ok((
            Self {
                program: command.get_program().into(),
                child: stdin_as_descriptor_3(&mut command).spawn()?,
                socket,
                ipv6,
            },
            stderr,
        ))
    }

    /// Waits until passt is serving, by asking it where the gateway is.
    fn synchronize(&mut self, ipv4: bool) -> io::Result<()> {
        let question = if ipv4 {
            arp_request()
        } else {
            let mut frame = Vec::new();
            let ip =
                etherparse::PacketBuilder::ethernet2(BOX_MAC, GATE_MAC).ipv6(BOX_V6.octets(), GATE_V6.octets(), 255);
            let solicitation = ip.icmpv6(etherparse::Icmpv6Type::NeighborSolicitation);
            solicitation.write(&mut frame, &GATE_V6.octets()).map_err(io::Error::other)?;
            frame
        };
        self.socket.set_read_timeout(Some(Duration::from_secs(20)))?;
        send(&self.socket, [&question])?;
        receive(&mut self.socket, &mut vec![0; MAX_FRAME])?;
        self.socket.set_read_timeout(None)
    }

    pub fn has_ipv6(&self) -> bool {
        self.ipv6
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn socket(&self) -> &UnixStream {
        &self.socket
    }
}

impl Drop for Passt {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).or_log("end passt");
    }
}

/// Makes a frame that asks for the gateway's hardware address.
pub(super) fn arp_request() -> Vec<u8> {
    let arp = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1];
    [&[0xff; 6][..], &BOX_MAC, &arp, &BOX_MAC, &BOX_V4.octets(), &[0; 6], &GATE_V4.octets()].concat()
}

/// On passt's socket, each frame follows its length.
pub(super) fn send<const N: usize>(mut socket: &UnixStream, frames: [&[u8]; N]) -> io::Result<()> {
    let lengths = frames.map(|frame| (frame.len() as u32).to_be_bytes());
    let mut parts: [_; N] = std::array::from_fn(|index| [IoSlice::new(&lengths[index]), IoSlice::new(frames[index])]);
    let mut parts = parts.as_flattened_mut();
    while !parts.is_empty() {
        match socket.write_vectored(parts) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            written => IoSlice::advance_slices(&mut parts, written?),
        }
    }
    Ok(())
}

pub(super) fn receive<'a>(socket: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<&'a mut [u8]> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let frame = buffer.get_mut(..u32::from_be_bytes(length) as usize).ok_or(io::ErrorKind::InvalidData)?;
    socket.read_exact(frame).map(|()| frame)
}

/// Whether the host has a default route for IPv4, and for IPv6.
fn default_routes() -> (bool, bool) {
    let has_row = |table: &str, is_default: fn(&[&str]) -> bool| {
        let table = fs::read_to_string(table).unwrap_or_default();
        table.lines().any(|row| is_default(&row.split_whitespace().collect::<Vec<_>>()))
    };
    (
        has_row("/proc/net/route", |row| matches!(row, [_, "00000000", _, _, _, _, _, "00000000", ..])),
        // The kernel keeps a default route of its own on loopback, which rejects.
        has_row("/proc/net/ipv6_route", |row| matches!(row, [_, "00", .., device] if *device != "lo")),
    )
}
