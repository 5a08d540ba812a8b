//! Reading a registry file. Wine skips a line that it does not understand; this refuses the file, so that nothing is
//! lost unseen when it is written again.

use std::collections::btree_map::Entry;

use crate::hive::{Hive, Key, Time, Value};
use crate::name::Name;

/// How every registry file begins.
pub const HEADER: &str = "WINE REGISTRY Version 2";

/// Windows's own limit, which here bounds recursion.
const DEEPEST: usize = 512;
/// A key takes far more room in memory than in the file.
const MOST_KEYS: usize = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("line {0} {1}")]
    Line(usize, &'static str),
    #[error("it is too large")]
    TooLarge,
}

type Parsed<T> = Result<T, &'static str>;

impl Hive {
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Unreadable::Line(line, "is not UTF-8")
        })?;
        if text.lines().next() != Some(HEADER) {
            return Err(Unreadable::Line(1, "is not the header of a Wine registry"));
        }
        let mut lines = (1..).zip(text.lines().map(str::trim_ascii)).peekable();
        let (mut hive, mut keys) = (Self::default(), 0);
        while let Some((_, line)) = lines.next_if(|(_, line)| !line.starts_with('[')) {
            hive.preamble.extend([line, "\n"]);
        }
        hive.preamble.truncate(hive.preamble.trim_end().len());

        let mut key = &mut hive.top;
        while let Some((number, line)) = lines.next() {
            let at_line = |why| Unreadable::Line(number, why);
            match line.as_bytes().first() {
                None | Some(b';') => {}
                Some(b'[') => key = open_key(&mut hive.top, &line[1..], &mut keys).map_err(at_line)?,
                Some(b'#') => set_option(key, line).map_err(at_line)?,
                Some(_) => {
                    let (name, value) = named_value(line, &mut lines.by_ref().map(|(_, it)| it)).map_err(at_line)?;
                    let known = key.values.get_key_value(&name);
                    known.map_or(Ok(()), |(known, _)| check_spelling(known, &name.0)).map_err(at_line)?;
                    key.values.insert(name, value);
                }
            }
            if keys > MOST_KEYS {
                return Err(Unreadable::TooLarge);
            }
        }
        Ok(hive)
    }
}

fn open_key<'a>(mut key: &'a mut Key, line: &str, keys: &mut usize) -> Parsed<&'a mut Key> {
    let (path, time) = unescape(line, ']')?;
    for (depth, name) in path.split(|&unit| unit == u16::from(b'\\')).filter(|_| !path.is_empty()).enumerate() {
        if name.is_empty() || depth >= DEEPEST {
            return Err("names a key that Windows could not have");
        }
        // Wine writes keys in order, so all of a path but its end is nearly always that of the key before.
        if key.subkeys.last_key_value().is_some_and(|(last, _)| last.0 == name) {
            key = key.subkeys.values_mut().next_back().expect("it has a last key");
            continue;
        }
        let entry = key.subkeys.entry(Name(name.to_vec()));
        check_spelling(entry.key(), name)?;
        *keys += usize::from(matches!(entry, Entry::Vacant(_)));
        key = entry.or_default();
    }
    key.changed = match time.trim_start() {
        "" => None,
        seconds => Some(Time::from_unix(seconds.parse().or(Err("has a bad time"))?)),
    };
    Ok(key)
}

/// Beyond ASCII, Wine's idea of case may differ from ours, and two names that it keeps apart must not become one.
fn check_spelling(known: &Name, name: &[u16]) -> Parsed<()> {
    let differs = |(ours, theirs): (&u16, &u16)| ours != theirs && *ours.max(theirs) > 0x7f;
    if known.0.iter().zip(name).any(differs) { Err("repeats a name in another case") } else { Ok(()) }
}

fn set_option(key: &mut Key, line: &str) -> Parsed<()> {
    match line.split_once('=') {
        None if line == "#link" => key.nature.is_link = true,
        Some(("#time", time)) => key.changed = Some(Time(u64::from_str_radix(time, 16).or(Err("has a bad time"))?)),
        Some(("#class", class)) => key.nature.class = whole_string(class)?,
        _ => return Err("has an unknown option"),
    }
    Ok(())
}

fn named_value<'a>(line: &'a str, more: &mut impl Iterator<Item = &'a str>) -> Parsed<(Name, Value)> {
    const NO_VALUE: &str = "is neither a key nor a value";
    let (name, rest) = match line.strip_prefix('@') {
        Some(rest) => (Vec::new(), rest),
        None => unescape(line.strip_prefix('"').ok_or(NO_VALUE)?, '"')?,
    };
    let data = rest.trim_start().strip_prefix('=').ok_or(NO_VALUE)?.trim_start();
    let (form, data) = if data.starts_with('"') { ("str", data) } else { data.split_once(':').ok_or(NO_VALUE)? };
    let number = |digits| u32::from_str_radix(digits, 16).or(Err("has a bad number"));
    let (form, kind) = match form.strip_suffix(')').and_then(|form| form.split_once('(')) {
        Some((form, kind)) => (form, Some(number(kind)?)),
        None => (form, None),
    };
    let (usual, data) = match form {
        "str" => (Value::STRING, whole_string(data)?.into_iter().chain([0]).flat_map(u16::to_le_bytes).collect()),
        "dword" => (Value::DWORD, number(data)?.to_le_bytes().into()),
        "hex" => (Value::BINARY, hex_bytes(data, more)?),
        _ => return Err("has an unknown form of value"),
    };
    Ok((Name(name), Value { kind: kind.unwrap_or(usual), data }))
}

fn hex_bytes<'a>(mut line: &'a str, more: &mut impl Iterator<Item = &'a str>) -> Parsed<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        for digits in line.trim_end_matches('\\').split(',').map(str::trim).filter(|digits| !digits.is_empty()) {
            bytes.push(u8::from_str_radix(digits, 16).or(Err("has a bad byte"))?);
        }
        if !line.ends_with('\\') {
            return Ok(bytes);
        }
        line = more.next().ok_or("is cut short")?;
    }
}

fn whole_string(text: &str) -> Parsed<Vec<u16>> {
    match unescape(text.strip_prefix('"').ok_or("lacks a quote")?, '"')? {
        (string, "") => Ok(string),
        _ => Err("goes on after a string"),
    }
}

/// The text up to `end`, and what follows that.
fn unescape(text: &str, end: char) -> Parsed<(Vec<u16>, &str)> {
    let (mut units, mut rest) = (Vec::with_capacity(text.len()), text.chars());
    loop {
        let plain = match rest.next().ok_or("is cut short")? {
            found if found == end => return Ok((units, rest.as_str())),
            '\\' => {
                let after = rest.as_str();
                let numeric = after.strip_prefix('x').map_or_else(|| digits(after, 8, 3), |hex| digits(hex, 16, 4));
                if let Some((unit, after)) = numeric {
                    units.push(unit);
                    rest = after.chars();
                    continue;
                }
                let letter = rest.next().ok_or("is cut short")?;
                crate::print::CONTROLS.iter().find(|(it, _)| *it == letter).map_or(letter, |&(_, code)| code.into())
            }
            plain => plain,
        };
        match u16::try_from(plain) {
            Ok(unit) => units.push(unit),
            Err(_) => units.extend_from_slice(plain.encode_utf16(&mut [0; 2])),
        }
    }
}

fn digits(text: &str, radix: u32, most: usize) -> Option<(u16, &str)> {
    let (digits, rest) = text.split_at(text.chars().take(most).take_while(|it| it.is_digit(radix)).count());
    Some((u16::from_str_radix(digits, radix).ok()?, rest))
}
