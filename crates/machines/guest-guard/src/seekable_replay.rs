//! A stretch of a machine's recording that can be wound to any instruction.

use std::io;
use std::ops::RangeInclusive;

use cordon_introspect::RamFile;
use cordon_log::schema::machine::Position;
use cordon_machine::{Limits, Qemu, Replay, Script};
use cordon_tracee::{Register, Registers};

/// The registers' names as QEMU's monitor prints them, in the order of [`Register::INTEGER`].
const NAMES: [&str; 16] =
    ["RAX", "RCX", "RDX", "RBX", "RSP", "RBP", "RSI", "RDI", "R8 ", "R9 ", "R10", "R11", "R12", "R13", "R14", "R15"];

pub struct SeekableReplay<'a> {
    qemu: &'a Qemu,
    script: &'a Script,
    limits: Limits,
    /// Each segment counts its instructions on from the one before.
    segments: RangeInclusive<usize>,
    replay: Replay,
    ram: RamFile,
}

impl<'a> SeekableReplay<'a> {
    /// Opens the stretch from `start` to the end of the segment `last`. Returns it standing at `start`, and that end.
    pub fn open(
        qemu: &'a Qemu,
        script: &'a Script,
        limits: Limits,
        start: Position,
        last: usize,
    ) -> io::Result<(Self, u64)> {
        let close = script.segments.get(last).and_then(|segment| segment.close.as_ref());
        let why = "the recording stops short of the alarm; if the machine is frozen, `cordon stop` completes it";
        let end = close.ok_or_else(|| io::Error::other(why))?.instructions;
        let replay = Replay::at(qemu, script, start, limits).map_err(io::Error::other)?;
        let ram = RamFile::open(replay.ram())?;
        Ok((Self { qemu, script, limits, segments: start.segment..=last, replay, ram }, end))
    }

    /// Runs to an instruction count. Going back means replaying a segment from its start.
    pub fn seek(&mut self, instructions: u64) -> io::Result<()> {
        let has_begun = |segment: &usize| self.script.segments[*segment].open.instructions <= instructions;
        let segment = self.segments.clone().rfind(has_begun).unwrap_or(*self.segments.start());
        if segment != self.position().segment || instructions < self.position().instructions {
            self.replay = Replay::open(self.qemu, self.script, segment, self.limits).map_err(io::Error::other)?;
            self.ram = RamFile::open(self.replay.ram())?;
        }
        self.replay.run_to(instructions).map_err(io::Error::other)
    }

    pub fn position(&self) -> Position {
        self.replay.position()
    }

    pub fn ram(&self) -> &RamFile {
        &self.ram
    }

    pub fn registers(&mut self) -> io::Result<Registers> {
        let (shown, mut registers) =
            (self.replay.ask("info registers").map_err(io::Error::other)?, Registers::default());
        for (name, register) in NAMES.into_iter().zip(Register::INTEGER).chain([("RIP", Register::Rip)]) {
            // A 32-bit program has fewer, with other names.
            let names = [format!("{name}="), format!("E{}=", &name[1..])];
            let digits = names.iter().find_map(|name| shown.split_once(name)?.1.split_whitespace().next());
            registers[register] = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0);
        }
        Ok(registers)
    }
}
