//! The box's terminal, whose output is what programs wrote as the kernel has reworked it, mixed with echo.
//!
//! Where echo falls is the kernel's choice, and output may be flushed unseen. So order is not compared: each character
//! that was shown must have been written or typed.

use cordon_log::schema::Testimony;

use crate::stream::Data;

const ESCAPE: u8 = 0x1b;
const REPRINT: u8 = 0x12;
const ERASE: u8 = 0x7f;
/// The kernel keeps no longer line.
const LONGEST_LINE: usize = 4096;

#[derive(Debug)]
pub(crate) struct Terminal {
    /// For each character, how many more were shown than are accounted for.
    excess: [i64; 256],
    /// How many were written that were never in a program's memory.
    unknown: u64,
    pub shown: u64,
    logged: u64,
    /// The line that is being typed, which the kernel may echo again.
    line: Vec<u8>,
}

impl Default for Terminal {
    fn default() -> Self {
        Self { excess: [0; 256], unknown: 0, shown: 0, logged: 0, line: Vec::new() }
    }
}

impl Terminal {
    /// The kernel adds blanks and control characters of its own, and may make letters capitals.
    fn count(excess: &mut [i64; 256], bytes: &[u8], each: i64) {
        for byte in bytes.iter().filter(|byte| **byte > b' ' || **byte == ESCAPE) {
            excess[usize::from(byte.to_ascii_uppercase())] += each;
        }
    }

    pub fn see(&mut self, bytes: &[u8]) {
        self.shown += bytes.len() as u64;
        Self::count(&mut self.excess, bytes, 1);
    }

    pub fn claim(&mut self, data: Data) {
        self.logged += data.length();
        match data.bytes() {
            Some(bytes) => Self::count(&mut self.excess, bytes, -1),
            None => self.unknown += data.length(),
        }
    }

    pub fn typed(&mut self, keys: &[u8]) {
        for &key in keys {
            let echo = [key, b'^', key ^ 0x40];
            let echo = &echo[..if key.is_ascii_control() { 3 } else { 1 }];
            Self::count(&mut self.excess, echo, -1);
            match key {
                b'\r' | b'\n' => self.line.clear(),
                REPRINT => Self::count(&mut self.excess, &self.line, -1),
                // With ECHOPRT, what is erased is printed again between slashes.
                ERASE => Self::count(&mut self.excess, &[b'\\', self.line.last().copied().unwrap_or(0), b'/'], -1),
                _ if self.line.len() < LONGEST_LINE => self.line.extend(echo),
                _ => {}
            }
        }
    }

    /// Says what was shown without cause, once all has been written, typed and shown.
    pub fn unexplained(&self) -> Option<Testimony> {
        let excess: u64 = self.excess.iter().map(|count| (*count).max(0) as u64).sum();
        let seen = self.logged + excess.checked_sub(self.unknown).filter(|excess| *excess > 0)?;
        Some(Testimony { seen, logged: self.logged, ..Testimony::default() })
    }
}
