//! Lengths of time, as flags take them.

use std::time::Duration;

/// As in `200ms`, `1.5s` or `2m`, and more than none.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("give a time that is more than zero"),
        parsed => parsed.map_err(|_| "give a time with its unit, as in 200ms, 1.5s or 2m"),
    }
}
