//! Finding what a syscall does with given arguments, which for some depends on a command among them.

use crate::commands::COMMANDS;
use crate::row::{Args, Command, Refusal, Row, Shape, Support};

impl Row {
    /// What this syscall does with these arguments.
    pub fn shape(&self, args: &Args) -> Result<Shape, Refusal> {
        match self.support {
            Support::Recorded(shape) => Ok(shape),
            Support::Refused(refusal) => Err(refusal),
            Support::ByCommand { otherwise, .. } => {
                self.command(args).map_or(Err(Refusal::unknown(otherwise)), |command| command.support)
            }
        }
    }

    /// The command that `args` select, if the table has it.
    pub fn command(&self, args: &Args) -> Option<&'static Command> {
        let code = self.command_code(args)?;
        COMMANDS.iter().find(|it| it.call == self.number && it.code == code)
    }

    /// The code of the command that `args` select, if this syscall has commands.
    pub fn command_code(&self, args: &Args) -> Option<u32> {
        match self.support {
            Support::ByCommand { arg, mask, .. } => Some(args[arg as usize] as u32 & mask),
            _ => None,
        }
    }
}
