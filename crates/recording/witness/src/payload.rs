//! Where the data of a syscall that has ended lies in the program's memory.

use cordon_abi::{Args, MMSGHDR, MSGHDR, Memory, Region, inputs, nr, row};

/// The kernel's limit on the messages in one call.
const MOST_MESSAGES: u64 = 1024;

/// A syscall that moved one run of bytes, or the one that a message among several amounts to.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub number: u32,
    pub args: Args,
    pub result: i64,
}

pub fn messages(call: Message, memory: &impl Memory) -> Vec<Message> {
    let number = match call.number {
        nr::sendmmsg => nr::sendmsg,
        nr::recvmmsg => nr::recvmsg,
        _ => return vec![call],
    };
    let [fd, first, _, flags, ..] = call.args;
    let headers = (0..MOST_MESSAGES.min(call.result.max(0) as u64)).map(|index| first.wrapping_add(index * MMSGHDR));
    let length = |header: u64| memory.number(header.wrapping_add(MSGHDR), 4) as i64;
    headers.map(|header| Message { number, args: [fd, header, flags, 0, 0, 0], result: length(header) }).collect()
}

/// Visits the memory that holds the data, in order. A syscall that receives lays it out as its twin that sends.
pub fn each_buffer(call: Message, memory: &impl Memory, visit: &mut dyn FnMut(Region)) {
    for Message { number, args, result } in messages(call, memory) {
        let twin = match number {
            nr::read | nr::pread64 | nr::recvfrom => nr::write,
            nr::readv | nr::preadv | nr::preadv2 => nr::writev,
            nr::recvmsg => nr::sendmsg,
            sends => sends,
        };
        if let Some(Ok(shape)) = row(twin).map(|row| row.shape(&args)) {
            inputs(&shape, &args, result, memory, &mut |_, region| visit(region));
        }
    }
}
