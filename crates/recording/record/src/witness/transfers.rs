//! Passing the data of a syscall to the witness of its source or its sink.

use std::net::SocketAddr;

use cordon_abi::agent::Record;
use cordon_abi::{Memory as _, Shape, other_end, socket};
use cordon_log::schema::{Event, Fact};
use cordon_tracee::Memory;
use cordon_witness::{Channel, Claim, Data, Doubt, Files, Findings, Gate, Key, Message, Span, Way};
use cordon_witness::{each_buffer, internet_address, messages};
use libc::{MSG_ERRQUEUE, MSG_OOB, MSG_PEEK, MSG_TRUNC};

use super::target::Target;

/// A record of the agent's, with the bytes of its pieces.
pub struct FastCall<'a> {
    pub record: Record,
    pub shape: Shape,
    /// What it sent from memory, wrote to memory, and had the kernel copy.
    pub sent: Vec<&'a [u8]>,
    pub received: Vec<&'a [u8]>,
    pub copied: Option<&'a [u8]>,
    pub address: Option<&'a [u8]>,
}

/// Where the data of a syscall is to be had.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Ring(&'a FastCall<'a>),
    Memory(&'a Memory),
    /// It went from one descriptor to another.
    InKernel,
}

/// One end of a syscall that has moved data.
pub struct Transfer<'a> {
    pub call: Message,
    pub payload: Payload<'a>,
    pub target: Target,
    pub way: Way,
    /// In a regular file.
    pub offset: Option<u64>,
    pub span: Span,
}

impl Transfer<'_> {
    /// Makes the claim, and notes its digest in the syscall's event.
    pub fn claim(mut self, key: Key, gate: &Gate, files: &mut Files, findings: &mut Findings, event: &mut Event) {
        let (span, way) = (self.span, self.way);
        let digest = match (self.target, way) {
            (Target::File(id), Way::Out) if files.watches(id) => {
                let Some(mut offset) = self.offset else { return };
                self.each_piece(key, &mut |data| {
                    files.claim(id, offset, Claim { data, span }, findings);
                    offset = offset.saturating_add(data.length());
                })
            }
            // Any pipe can be opened at its other end through /proc.
            (Target::Channel(channel @ Channel::Input(_)), Way::Out)
            | (Target::Channel(channel @ Channel::Output(_)), Way::In) => {
                return gate.stdio.lock().doubt(channel, Doubt::Race);
            }
            (Target::File(_), _) | (Target::Channel(Channel::Terminal), Way::In) => return,
            (Target::Channel(channel), _) => {
                self.each_piece(key, &mut |data| gate.stdio.lock().claim(channel, Claim { data, span }))
            }
            (Target::Socket(socket), _) => self.claim_socket(socket, key, gate),
        };
        event.notes.extend(digest.map(|digest| Fact::Digest(digest).into()));
    }

    fn claim_socket(&mut self, socket: u64, key: Key, gate: &Gate) -> Option<u32> {
        let (span, way) = (self.span, self.way);
        let flags = socket::flags(self.call.number, &self.call.args) as i32;
        let has = |flag: i32| way == Way::In && flags & flag != 0;
        let mut network = gate.network.lock();
        if has(MSG_PEEK | MSG_ERRQUEUE) {
            None
        } else if network.is_for_datagrams(socket) {
            // With this flag the result is the datagram's whole length, which may be more than was received.
            let datagrams = if has(MSG_TRUNC) { Vec::new() } else { self.datagrams() };
            let (mut digest, mut is_witnessed) = (key.digest(), false);
            for (address, bytes) in &datagrams {
                let data = bytes.as_deref().map_or(Data::Unknown(0), Data::Bytes);
                is_witnessed |= network.claim_datagram(socket, *address, way, Claim { data, span }) && bytes.is_some();
                digest.update(bytes.as_deref().unwrap_or_default());
            }
            is_witnessed.then(|| digest.finish())
        } else if network.watches_stream(socket) {
            if flags & MSG_OOB != 0 {
                network.doubt(socket, 0, Doubt::Transformed);
            }
            drop(network);
            if has(MSG_TRUNC) {
                self.payload = Payload::InKernel;
            }
            self.each_piece(key, &mut |data| gate.network.lock().claim_stream(socket, way, Claim { data, span }))
        } else {
            None
        }
    }

    /// The address that each datagram gives, and its bytes if they were in the program's memory.
    fn datagrams(&self) -> Vec<(Option<SocketAddr>, Option<Vec<u8>>)> {
        let gather = |call| {
            let mut whole = Vec::new();
            self.each_run(call, &mut |bytes| whole.extend(bytes)).then_some(whole)
        };
        match self.payload {
            Payload::Ring(fast) => vec![(fast.address.and_then(internet_address), gather(self.call))],
            Payload::InKernel => vec![(None, None)],
            Payload::Memory(memory) => Vec::from_iter(messages(self.call, memory).into_iter().map(|call| {
                let address = other_end(call.number, &call.args, call.result, memory);
                (address.and_then(|region| internet_address(&memory.read(region))), gather(call))
            })),
        }
    }

    /// Visits the data in order. Returns its digest if it was in the program's memory, where a replay can check it.
    fn each_piece(&self, key: Key, visit: &mut dyn FnMut(Data)) -> Option<u32> {
        let mut digest = key.digest();
        let was_in_memory = self.each_run(self.call, &mut |bytes| {
            digest.update(bytes);
            visit(Data::Bytes(bytes));
        });
        match self.payload {
            _ if was_in_memory => return Some(digest.finish()),
            Payload::Ring(fast) => visit(Data::Copied(fast.copied.unwrap_or_default())),
            _ => visit(Data::Unknown(self.call.result as u64)),
        }
        None
    }

    /// Visits the bytes that `call` had in the program's memory. Returns false if its data was never there.
    fn each_run(&self, call: Message, visit: &mut dyn FnMut(&[u8])) -> bool {
        match self.payload {
            Payload::Ring(fast) if fast.copied.is_none() => {
                // What a receive wrote begins with its data.
                let mut left = call.result as usize;
                for piece in if self.way == Way::Out { &fast.sent } else { &fast.received } {
                    let piece = &piece[..piece.len().min(left)];
                    left -= piece.len();
                    visit(piece);
                }
            }
            Payload::Memory(memory) => each_buffer(call, memory, &mut |region| {
                memory.scan(region, &mut |piece| {
                    visit(piece);
                    true
                });
            }),
            _ => return false,
        }
        true
    }
}
