//! Messages to and from the guest's init, each an Ethernet frame on a card of its own. `init/link.h` is the other side.

use std::time::Duration;

use cordon_sys::command::CommandSpec;

/// Snapshots and recordings hold an init that speaks this, so a release that raises it must still understand theirs.
pub const VERSION: u32 = 1;

const ETHER_TYPE: [u8; 2] = [0x88, 0xb5];
pub const MOST_PAYLOAD: usize = 15 << 10;
/// How many bytes of a stream may be sent and not yet acknowledged.
pub const WINDOW: usize = 256 << 10;
/// The id of a service, or of the one command of a run that is watched.
pub const MAIN_COMMAND: u32 = 1;

const DATA: u8 = 1;
const END: u8 = 2;
const ACK: u8 = 3;
const STILL: u8 = 4;
const WAKE: u8 = 5;
const WORDS: u8 = 6;
const START: u8 = 7;
const SIGNAL: u8 = 8;
const RESIZE: u8 = 9;
const HALT: u8 = 10;
const READY: u8 = 11;
const STARTED: u8 = 12;
const EXITED: u8 = 13;
const FAILED: u8 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Input,
    Output,
    Error,
    Terminal,
}

/// Rows and columns.
pub type Size = [u16; 2];

/// What init says.
#[derive(Debug, PartialEq)]
pub enum Message {
    Machine(Answer),
    Command(u32, News),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It has booted, or has woken.
    Ready,
    Still,
    Halted,
}

#[derive(Debug, PartialEq)]
pub enum News {
    Started,
    /// The command could not be started, for the reason that this errno gives.
    Failed(i32),
    Printed(Stream, Vec<u8>),
    /// It has read this much more of its input, or if that is a terminal, been given it.
    Read(u32),
    Exited(u8),
}

impl Message {
    /// `None` for anything else that the guest may send on that card.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (&[.., high, low, kind, stream], rest) = frame.split_first_chunk::<16>()?;
        let (command, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let payload = rest.get(..u32::from_le_bytes(*length) as usize).filter(|_| [high, low] == ETHER_TYPE)?;
        let number = || payload.try_into().ok().map(i32::from_le_bytes);
        let news = match kind {
            READY => return Some(Self::Machine(Answer::Ready)),
            STILL => return Some(Self::Machine(Answer::Still)),
            HALT => return Some(Self::Machine(Answer::Halted)),
            STARTED => News::Started,
            FAILED => News::Failed(number()?),
            ACK => News::Read(number()?.try_into().ok()?),
            EXITED => News::Exited(number()? as u8),
            DATA => {
                let mut outputs = [Stream::Output, Stream::Error, Stream::Terminal].into_iter();
                News::Printed(outputs.find(|it| *it as u8 == stream)?, payload.to_vec())
            }
            _ => return None,
        };
        Some(Self::Command(u32::from_le_bytes(*command), news))
    }
}

/// What init is told after each resumption.
pub struct Wake<'a> {
    /// The time, counted from 1970.
    pub time: Duration,
    pub seed: [u8; 32],
    pub keeps_main_command: bool,
    pub host_name: &'a str,
    pub has_ipv4: bool,
    pub has_ipv6: bool,
    pub resolver: &'a str,
}

/// A frame for init.
#[derive(Clone)]
pub struct Order(pub Vec<u8>);

impl Order {
    fn new(kind: u8, command: u32, stream: Stream, payload: &[u8]) -> Self {
        let length = (payload.len() as u32).to_le_bytes();
        Self([&[0xff; 12][..], &ETHER_TYPE, &[kind, stream as u8], &command.to_le_bytes(), &length, payload].concat())
    }

    fn plain(kind: u8, command: u32, payload: &[u8]) -> Self {
        Self::new(kind, command, Stream::Input, payload)
    }

    pub fn wake(wake: &Wake) -> Self {
        let time = [wake.time.as_secs(), wake.time.subsec_nanos().into()].map(u64::to_le_bytes);
        let kept = if wake.keeps_main_command { MAIN_COMMAND } else { 0 }.to_le_bytes();
        let strings = format!("{:.64}\0{:.2000}\0", wake.host_name, wake.resolver);
        let flags = [wake.has_ipv4.into(), wake.has_ipv6.into()];
        Self::plain(WAKE, 0, &[time.as_flattened(), &wake.seed, &kept, &flags, strings.as_bytes()].concat())
    }

    /// Asks that nothing else run until the next order.
    pub fn hold_still() -> Self {
        Self::plain(STILL, 0, &[])
    }

    /// With a seed if the generation has changed meanwhile.
    pub fn carry_on(seed: Option<[u8; 32]>) -> Self {
        Self::plain(READY, 0, seed.as_slice().as_flattened())
    }

    pub fn halt(grace: Duration) -> Self {
        Self::plain(HALT, 0, &i32::try_from(grace.as_millis()).unwrap_or(i32::MAX).to_le_bytes())
    }

    /// Starts a command with these streams as descriptors 0 to 2, or takes it up again if it is running.
    /// They must be sent with no other command's between them.
    pub fn start(command: u32, launch: &CommandSpec, streams: [Stream; 3], size: Size, has_input: bool) -> Vec<Self> {
        let words =
            [launch.cwd.as_os_str()].into_iter().chain(launch.argv.iter().chain(&launch.env).map(AsRef::as_ref));
        let words = Vec::from_iter(words.flat_map(|word| word.as_encoded_bytes().iter().copied().chain([0])));
        let counts = [launch.argv.len() as u32, launch.env.len() as u32, launch.umask].map(u32::to_le_bytes);
        let (signals, size, streams) =
            (launch.ignored_signals.to_le_bytes(), size.map(u16::to_le_bytes), streams.map(|it| it as u8));
        let fields = [counts.as_flattened(), &signals, size.as_flattened(), &streams, &[(!has_input).into()]];
        let start = Self::plain(START, command, &fields.concat());
        words.chunks(MOST_PAYLOAD).map(|some| Self::plain(WORDS, command, some)).chain([start]).collect()
    }

    pub fn input(command: u32, bytes: &[u8]) -> Self {
        Self::plain(DATA, command, bytes)
    }

    /// The input is over, or nobody reads that output.
    pub fn close(command: u32, stream: Stream) -> Self {
        Self::new(END, command, stream, &[])
    }

    pub fn acknowledge(command: u32, stream: Stream, length: usize) -> Self {
        Self::new(ACK, command, stream, &(length as u32).to_le_bytes())
    }

    pub fn signal(command: u32, number: i32, to_group: bool) -> Self {
        Self::plain(SIGNAL, command, &(if to_group { -number } else { number }).to_le_bytes())
    }

    pub fn resize(command: u32, size: Size) -> Self {
        Self::plain(RESIZE, command, size.map(u16::to_le_bytes).as_flattened())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn only_a_whole_frame_is_believed(bytes: Vec<u8>, command: u32, cut in 1..24usize, kind: u8, stream: u8) {
            let Order(mut frame) = Order::new(DATA, command, Stream::Error, &bytes);
            prop_assert_eq!(Message::parse(&frame), Some(Message::Command(command, News::Printed(Stream::Error, bytes))));
            (frame[14], frame[15]) = (kind, stream);
            Message::parse(&frame);
            prop_assert_eq!(Message::parse(&frame[..frame.len() - cut]), None);
        }
    }
}
