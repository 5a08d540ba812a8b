//! Typing and pointing on a box's X server.
//!
//! A client library would believe any length that the server gave. This reads two short answers, and then only writes.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use cordon_sys::netns::SocketMaker;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use x11rb::protocol::xproto::{self, QueryExtensionRequest, SetupRequest};
use x11rb::protocol::xtest::{self, FakeInputRequest};
use x11rb::x11_utils::Serialize;

use crate::server::SOCKET;

const PATIENCE: Duration = Duration::from_secs(1);

pub enum Input {
    Key {
        code: u8,
        is_down: bool,
    },
    Button {
        number: u8,
        is_down: bool,
    },
    Pointer {
        x: i16,
        y: i16,
    },
    /// The keys that are down will come up somewhere else.
    FocusLost,
}

pub struct InputInjector {
    socket: UnixStream,
    xtest: u8,
    keys_down: BTreeSet<u8>,
}

impl InputInjector {
    pub fn connect(inside: &SocketMaker) -> io::Result<Self> {
        let mut socket = UnixStream::from(inside.socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(SOCKET)?)?;

        socket.write_all(
            &SetupRequest { byte_order: b'l', protocol_major_version: 11, ..Default::default() }.serialize(),
        )?;
        let [1, .., low, high] = receive::<8>(&mut socket)? else { return Err(ErrorKind::ConnectionRefused.into()) };
        socket.read_exact(&mut vec![0; 4 * usize::from(u16::from_le_bytes([low, high]))])?;
        let query = QueryExtensionRequest { name: xtest::X11_EXTENSION_NAME.as_bytes().into() };
        socket.write_all(&query.serialize().0.concat())?;
        let [1, _, _, _, _, _, _, _, 1, xtest, ..] = receive::<32>(&mut socket)? else {
            return Err(ErrorKind::Unsupported.into());
        };
        Ok(Self { socket, xtest, keys_down: BTreeSet::new() })
    }

    pub fn perform(&mut self, input: &Input) -> io::Result<()> {
        match *input {
            Input::Key { code, is_down: true } => {
                self.keys_down.insert(code);
                self.fake(xproto::KEY_PRESS_EVENT, code, (0, 0))
            }
            Input::Key { code, is_down: false } => {
                self.keys_down.remove(&code);
                self.fake(xproto::KEY_RELEASE_EVENT, code, (0, 0))
            }
            Input::Button { number, is_down: true } => self.fake(xproto::BUTTON_PRESS_EVENT, number, (0, 0)),
            Input::Button { number, is_down: false } => self.fake(xproto::BUTTON_RELEASE_EVENT, number, (0, 0)),
            Input::Pointer { x, y } => self.fake(xproto::MOTION_NOTIFY_EVENT, 0, (x, y)),
            Input::FocusLost => self
                .keys_down
                .clone()
                .into_iter()
                .try_for_each(|code| self.perform(&Input::Key { code, is_down: false })),
        }
    }

    fn fake(&mut self, type_: u8, detail: u8, (root_x, root_y): (i16, i16)) -> io::Result<()> {
        let request = FakeInputRequest { type_, detail, root_x, root_y, time: 0, root: 0, deviceid: 0 };
        self.socket.write_all(&request.serialize(self.xtest).0.concat())
    }
}

fn receive<const N: usize>(socket: &mut UnixStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes)
}
