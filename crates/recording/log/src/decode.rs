//! Decodes one record, in bounded memory, and refuses one that no recorder could have made.

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::schema::{Act, Body, Event, Landmark, Point, Record};

/// The most fields in a record, down to those of its actions and notes. Each takes two bytes on disk at the least and
/// a hundred in memory.
const MOST_FIELDS: usize = 1 << 20;
/// The most streams that one event follows.
const MOST_AFTER: usize = 1 << 13;
/// More than a CPU has, in words and in bytes.
const MOST_REGISTERS: usize = 32;
const MOST_EXTENDED: usize = 1 << 14;
const MOST_WORDS: usize = 1 << 12;
/// The number of pages in an address space.
const ALL_PAGES: u64 = 1 << 35;

/// Takes a record from the front of `rest`, or says what is there instead.
pub fn take(rest: &mut &[u8]) -> Result<Record, &'static str> {
    const GARBLED: &str = "a garbled record";
    let bytes = delimited(rest).ok_or(GARBLED)?;
    let mut fields = 0;
    if bytes.len() > MOST_FIELDS && count_fields(bytes, 3, &mut fields).is_none() {
        return Err(if fields > MOST_FIELDS { "a record with more fields than the format allows" } else { GARBLED });
    }
    match Record::decode(bytes).map_err(|_| GARBLED)? {
        Record { body: Some(Body::Event(event)) } if !is_possible(&event) => Err("an impossible event"),
        record => Ok(record),
    }
}

/// Takes a length, and that many bytes, from the front of `rest`.
pub fn delimited<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = decode_varint(rest).ok()?;
    rest.split_off(..usize::try_from(length).ok()?)
}

/// Counts the fields of a message and of the messages in it. `None` if it is no message, or there are too many.
fn count_fields(mut message: &[u8], depth: u32, fields: &mut usize) -> Option<()> {
    while !message.is_empty() && *fields <= MOST_FIELDS {
        *fields += 1;
        match decode_key(&mut message).ok()? {
            // It may be bytes, and not a message.
            (_, WireType::LengthDelimited) if depth > 0 => {
                _ = count_fields(delimited(&mut message)?, depth - 1, fields)
            }
            (tag, kind) => skip_field(kind, tag, &mut message, DecodeContext::default()).ok()?,
        }
    }
    (*fields <= MOST_FIELDS).then_some(())
}

fn is_possible(event: &Event) -> bool {
    let point = match &event.point {
        Some(Point::Call(call)) => call.args.len() <= 6,
        Some(Point::Landmark(landmark)) => is_possible_landmark(landmark),
        Some(Point::Fault(_)) | None => true,
    };
    let mut registers = event.acts().filter_map(|act| match act {
        Act::Registers(registers) => Some(registers),
        Act::Spawn(spawn) => Some(&spawn.registers),
        _ => None,
    });
    point
        && event.after.len() <= MOST_AFTER
        && registers.all(|it| it.general.len() <= MOST_REGISTERS && it.extended.len() <= MOST_EXTENDED)
        && event.contents().all(|hash| hash.len() == 32)
}

fn is_possible_landmark(landmark: &Landmark) -> bool {
    let Landmark { general, extended, pages, checksums, words, .. } = landmark;
    let last_page = pages.iter().try_fold(0, |page: u64, distance| page.checked_add(*distance));
    general.len() <= MOST_REGISTERS
        && extended.len() <= MOST_EXTENDED
        && words.len() <= MOST_WORDS
        && pages.len() == checksums.len()
        && last_page.is_some_and(|page| page < ALL_PAGES)
        && pages.iter().skip(1).all(|distance| *distance > 0)
}
