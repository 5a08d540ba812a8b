//! Writing a registry file, to the byte as Wine would.

use std::fmt::{self, Display, Formatter, Write};

use crate::hive::{Hive, Key, Nature, Value};
use crate::name::Name;

/// The characters that are escaped by a letter.
pub const CONTROLS: [(char, u8); 8] =
    [('a', 7), ('b', 8), ('t', 9), ('n', 10), ('v', 11), ('f', 12), ('r', 13), ('e', 27)];

const INFALLIBLE: &str = "a string takes any text";

/// A line of bytes is continued once it is longer than this.
const WIDTH: usize = 76;

impl Display for Hive {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}", self.preamble)?;
        write_key(out, &mut String::new(), &self.top)
    }
}

fn write_key(out: &mut Formatter, path: &mut String, key: &Key) -> fmt::Result {
    let is_implied = key.values.is_empty() && key.nature == Nature::default();
    if !is_implied || key.subkeys.is_empty() && !path.is_empty() {
        match key.changed {
            Some(time) => writeln!(out, "\n[{path}] {}\n#time={:x}", time.unix(), time.0)?,
            None => writeln!(out, "\n[{path}]")?,
        }
        if !key.nature.class.is_empty() {
            writeln!(out, "#class=\"{}\"", escaped(&key.nature.class, b"\""))?;
        }
        if key.nature.is_link {
            writeln!(out, "#link")?;
        }
        key.values.iter().try_for_each(|(name, value)| write_value(out, name, value))?;
    }
    let length = path.len();
    for (name, subkey) in &key.subkeys {
        path.extend([if length == 0 { "" } else { r"\\" }, &escaped(&name.0, b"[]")]);
        write_key(out, path, subkey)?;
        path.truncate(length);
    }
    Ok(())
}

fn write_value(out: &mut Formatter, name: &Name, value: &Value) -> fmt::Result {
    let name = if name.0.is_empty() { "@".into() } else { format!("\"{}\"", escaped(&name.0, b"\"")) };
    match (value.text(), value.dword()) {
        (Some(text), _) if value.kind == Value::STRING => writeln!(out, "{name}=\"{}\"", escaped(&text, b"\"")),
        (Some(text), _) => writeln!(out, "{name}=str({:x}):\"{}\"", value.kind, escaped(&text, b"\"")),
        (_, Some(number)) => writeln!(out, "{name}=dword:{number:08x}"),
        _ => writeln!(out, "{}", in_hex(&name, value)),
    }
}

/// A value as a list of bytes, which is the same here and in a `.reg` file.
pub fn in_hex(name: &str, value: &Value) -> String {
    let mut text = match value.kind {
        Value::BINARY => format!("{name}=hex:"),
        kind => format!("{name}=hex({kind:x}):"),
    };
    let mut line_start = 0;
    for (index, byte) in value.data.iter().enumerate() {
        if index > 0 {
            text.push(',');
            if text.len() - line_start > WIDTH {
                line_start = text.len() + 2;
                text.push_str("\\\n  ");
            }
        }
        write!(text, "{byte:02x}").expect(INFALLIBLE);
    }
    text
}

/// A numeric escape has its full length if a digit follows it.
fn escaped(units: &[u16], special: &[u8]) -> String {
    let mut text = String::with_capacity(units.len());
    for (index, &unit) in units.iter().enumerate() {
        let next = units.get(index + 1).and_then(|&next| char::from_u32(next.into())).unwrap_or_default();
        let written = match u8::try_from(unit) {
            Ok(code @ ..0x20) => match CONTROLS.iter().find(|(_, it)| *it == code) {
                Some((letter, _)) => write!(text, "\\{letter}"),
                None if next.is_digit(8) => write!(text, "\\{code:03o}"),
                None => write!(text, "\\{code:o}"),
            },
            Ok(code) if code == b'\\' || special.contains(&code) => write!(text, "\\{}", char::from(code)),
            Ok(code @ ..0x80) => text.write_char(code.into()),
            _ if next.is_ascii_hexdigit() => write!(text, "\\x{unit:04x}"),
            _ => write!(text, "\\x{unit:x}"),
        };
        written.expect(INFALLIBLE);
    }
    text
}
