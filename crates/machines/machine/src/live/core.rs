//! The parts of a running machine that change, and that one lock guards.

use cordon_base::{Diagnostic, Result};
use cordon_log::schema::machine::Step;

use super::generation::Generation;
use super::shared::Shared;
use crate::error::last_lines;
use crate::qemu::Vm;
use crate::record::Take;

/// How much of the console is kept, to explain a failure.
const CONSOLE: usize = 16 << 10;

pub enum End {
    /// In good order, when it was asked to.
    Halted,
    Stopped,
    Failed(Diagnostic),
}

#[derive(Default)]
pub struct Core {
    /// `None` once the machine has ended.
    pub vm: Option<Vm>,
    pub take: Option<Take>,
    pub generation: Generation,
    pub pauses: usize,
    pub console: Vec<u8>,
    pub end: Option<End>,
    /// The recording's last segment was not closed.
    pub is_torn: bool,
}

impl Core {
    pub fn vm(&mut self) -> Result<&mut Vm> {
        self.vm.as_mut().ok_or_else(|| Diagnostic::new("the machine has stopped", "start it again"))
    }

    pub fn read_console(&mut self, shared: &Shared) {
        let Some(vm) = &mut self.vm else { return };
        let printed = vm.console.take();
        self.console.extend(&printed);
        self.console.drain(..self.console.len().saturating_sub(CONSOLE));
        if !printed.is_empty() {
            shared.log(|| Step::Console(printed));
        }
    }

    /// Makes an error that ends with what the console has shown.
    pub fn with_console(&mut self, shared: &Shared, cause: &str) -> Diagnostic {
        self.read_console(shared);
        // What the guest says is output like any other, and nothing has inspected it.
        let said = if shared.hold.is_some() { String::new() } else { last_lines(&self.console, 12) };
        Diagnostic::new(
            cause,
            if said.is_empty() {
                "its console has nothing to add".into()
            } else {
                format!("its console ends:\n{said}")
            },
        )
    }
}
