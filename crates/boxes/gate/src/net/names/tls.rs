//! The server name in a ClientHello (RFC 8446, 4.1.2, and RFC 6066, 3).

use super::check::{Allows, Fault, check};

pub const RECORD_HEADER: usize = 5;
pub const HANDSHAKE: u8 = 22;
pub const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];

/// The length of the record that `bytes` begin with, if its header is there.
pub fn record_length(bytes: &[u8]) -> Option<usize> {
    Some(RECORD_HEADER + number(bytes.get(3..RECORD_HEADER)?))
}

/// Whether the first bytes of a later handshake record are those of a ClientHello, and not ciphertext.
pub fn begins_hello(start: &[u8]) -> bool {
    matches!(start, [CLIENT_HELLO, 0, _, _, 3]) || start.len() < 5 && start.first() == Some(&CLIENT_HELLO)
}

/// Says whether `message` is whole, and then checks it.
pub fn check_hello(message: &[u8], allows: Allows) -> Result<bool, Fault> {
    let mut rest = message.strip_prefix(&[CLIENT_HELLO]).ok_or(Fault::NoName)?;
    let Some(hello) = vector(&mut rest, 3) else { return Ok(false) };
    let names = server_names(hello).filter(|names| !names.is_empty() && rest.is_empty()).ok_or(Fault::NoName)?;
    names.into_iter().try_for_each(|name| check(name, allows)).map(|()| true)
}

/// Returns every server name in a ClientHello, since servers differ in which they take.
fn server_names(mut hello: &[u8]) -> Option<Vec<&[u8]>> {
    // The version and the random bytes; then the session, the ciphers and the kinds of compression.
    hello.split_off(..2 + 32)?;
    [1, 2, 1].into_iter().try_for_each(|width| vector(&mut hello, width).map(drop))?;
    let (mut extensions, mut names) = (vector(&mut hello, 2)?, Vec::new());
    while !extensions.is_empty() {
        let (kind, mut content) = (extensions.split_off(..2)?, vector(&mut extensions, 2)?);
        if kind == SERVER_NAME {
            let mut list = vector(&mut content, 2).filter(|_| content.is_empty())?;
            while let Some(kind) = list.split_off_first() {
                names.push(vector(&mut list, 2).filter(|_| *kind == 0)?);
            }
        }
    }
    hello.is_empty().then_some(names)
}

/// Takes bytes that follow their length, which is `width` bytes long.
fn vector<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = number(bytes.split_off(..width)?);
    bytes.split_off(..length)
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}
