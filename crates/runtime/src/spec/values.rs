//! The values that options take, read from text. Flags and policies both come here, so they cannot drift apart. An error
//! is a remedy.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use cordon_base::Size;
use cordon_gate::net::{Allow, Publish, Secret};
use cordon_lockstep::MOST_VARIANTS;

/// A value that is one of a few words.
pub trait Choice: Copy + Send + Sync + 'static {
    /// Each word, its value, and a line of help.
    const ALL: &[(&str, Self, &str)];

    fn parse(text: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().find(|(word, ..)| *word == text).map(|(_, value, _)| *value);
        found.ok_or_else(|| format!("give one of {}", Vec::from_iter(Self::ALL.iter().map(|it| it.0)).join(", ")))
    }
}

pub fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn within<T: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Result<T, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("give a whole number in {}..={}", range.start(), range.end()))
}

/// As in `200ms`, `1.5s` or `2m`, and more than none.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("give a time that is more than zero".into()),
        parsed => parsed.map_err(|_| "give a time with its unit, as in 200ms, 1.5s or 2m".into()),
    }
}

pub fn checkpoint_interval(text: &str) -> Result<Duration, String> {
    // The kernel counts CPU time in ticks.
    let time = duration(text)?;
    if time >= Duration::from_millis(10) { Ok(time) } else { Err("it must be at least 10ms".into()) }
}

pub fn bytes(text: &str) -> Result<u64, String> {
    parsed(text).map(|Size(bytes)| bytes)
}

/// A box stores hosts and ports as they were typed.
pub fn host(text: &str) -> Result<String, String> {
    parsed::<Allow>(text).map(|_| text.to_owned())
}

pub fn port(text: &str) -> Result<String, String> {
    parsed::<Publish>(text).map(|_| text.to_owned())
}

pub fn port_number(text: &str) -> Result<u16, String> {
    within(text, 1..=u16::MAX)
}

/// The error never quotes `text`, which may hold the key by mistake.
pub fn secret(text: &str) -> Result<String, String> {
    let Secret { variable, host } = parsed(text)?;
    let is_value = std::env::var_os(&variable).is_none() && std::env::vars_os().any(|(_, value)| value == *variable);
    if is_value {
        Err("give the variable's name, with no $, and not its value".into())
    } else {
        Ok(format!("{variable}@{host}"))
    }
}

pub fn variable(text: &str) -> Result<String, String> {
    let name = text.split('=').next().unwrap_or_default();
    let is_name = !name.is_empty() && !name.contains(char::is_whitespace) && !text.contains('\0');
    if is_name { Ok(text.to_owned()) } else { Err("give the name of a variable, or NAME=VALUE".into()) }
}

pub fn cpus(text: &str) -> Result<f64, String> {
    let cpus = text.parse().ok().filter(|cpus| (0.01..=65536.0).contains(cpus));
    cpus.ok_or_else(|| "give a number of processors, at least 0.01".into())
}

pub fn nice(text: &str) -> Result<i32, String> {
    within(text, -20..=19)
}

pub fn pids(text: &str) -> Result<u32, String> {
    within(text, 1..=4_000_000)
}

pub fn variants(text: &str) -> Result<u8, String> {
    within(text, 2..=MOST_VARIANTS as u8)
}

pub fn profile_name(text: &str) -> Result<String, String> {
    if text.contains('/') || text.ends_with(".toml") {
        Err("a profile has a name, such as npm; give a file with --policy".into())
    } else if text.is_empty() || !text.chars().all(|it| it.is_alphanumeric() || "-_".contains(it)) {
        Err("a name has letters, digits, - and _; for several profiles, give each by itself".into())
    } else {
        Ok(text.into())
    }
}
