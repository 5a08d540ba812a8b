//! The caller's ssh agent, as far as a box may use it: to list keys, and to sign.
//!
//! Any other request would let the box add, remove or lock keys, or have the agent load a library on the host.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cordon_base::OrLog;
use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::worker::{Reactor, Worker};
use crate::hold::{Destination, Hold, Piece};

const FAILURE: u8 = 5;
const REQUEST_IDENTITIES: u8 = 11;
const SIGN_REQUEST: u8 = 13;
const EXTENSION: u8 = 27;
/// With this extension ssh tells the agent which server it has reached. A key that is limited to some servers signs
/// only after that.
const SESSION_BIND: &[u8] = b"\0\0\0\x18session-bind@openssh.com";
/// As in OpenSSH.
const MAX_MESSAGE: usize = 256 << 10;
/// How soon to look at the queue again when there was no room for a client, or accepting one failed.
const RETRY: Duration = Duration::from_millis(20);

struct Server {
    agent: PathBuf,
    hold: Hold,
}

/// Serves the box's `listener` from the host's `agent`. Beyond `capacity` clients, the others wait.
pub(super) fn start(listener: UnixListener, agent: PathBuf, capacity: usize, hold: Hold) -> io::Result<Worker> {
    listener.set_nonblocking(true)?;
    Worker::start("ssh agent", |registry| {
        registry.register(&mut SourceFd(&listener.as_raw_fd()), Token(0), Interest::READABLE)?;
        Ok(move |reactor| Arc::new(Server { agent, hold }).serve(&listener, capacity, reactor))
    })
}

impl Server {
    fn serve(self: Arc<Self>, listener: &UnixListener, capacity: usize, mut reactor: Reactor) -> io::Result<()> {
        while !reactor.must_stop() {
            match (Arc::strong_count(&self) <= capacity).then(|| listener.accept()) {
                Some(Ok((client, _))) => {
                    let server = Arc::clone(&self);
                    let attend = move || match server.attend(&client) {
                        Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
                            tracing::debug!("an exchange with the ssh agent ended: {error}");
                        }
                        _ => {}
                    };
                    thread::Builder::new().spawn(attend).or_log("start a thread for a client of the ssh agent");
                }
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => drop(reactor.wait(None)?),
                _ => drop(reactor.wait(Some(RETRY))?),
            }
        }
        Ok(())
    }

    /// Each client has a connection of its own to the agent, which remembers for each what it was bound to.
    fn attend(&self, client: &UnixStream) -> io::Result<()> {
        let mut agent = None;
        loop {
            let request = read_message(client)?;
            let piece = Piece { destination: Destination::SshAgent, before: &[], bytes: &request };
            if !is_allowed(&request) || self.hold.as_ref().is_some_and(|inspector| !inspector.admit(&[piece])) {
                write_message(client, &[FAILURE])?;
                continue;
            }
            let agent = match &agent {
                Some(agent) => agent,
                None => agent.insert(UnixStream::connect(&self.agent)?),
            };
            write_message(agent, &request)?;
            write_message(client, &read_message(agent)?)?;
        }
    }
}

fn is_allowed(request: &[u8]) -> bool {
    match request {
        [REQUEST_IDENTITIES] | [SIGN_REQUEST, ..] => true,
        [EXTENSION, rest @ ..] => rest.starts_with(SESSION_BIND),
        _ => false,
    }
}

/// Each message follows its length.
fn read_message(mut socket: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let length = Some(u32::from_be_bytes(length) as usize).filter(|length| *length <= MAX_MESSAGE);
    let mut message = vec![0; length.ok_or(ErrorKind::InvalidData)?];
    socket.read_exact(&mut message).map(|()| message)
}

fn write_message(mut socket: &UnixStream, message: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat())
}
