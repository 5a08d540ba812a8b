//! How variants are to be run.

use std::path::PathBuf;
use std::time::Duration;

use cordon_confine::EmptyBox;

use cordon_monitor::Result;
use cordon_monitor::zygote::Zygote;

#[derive(Clone, Debug)]
pub struct Rules {
    /// How many variants there are, with the leader: at least two, and at most [`MOST_VARIANTS`].
    pub count: usize,
    /// If the variants are differently built, the path of each in the box. The first is what the leader runs.
    pub builds: Vec<PathBuf>,
    /// How long a variant may compute while another waits for it.
    pub window: Duration,
    pub signals: Signals,
    /// The most bytes that each variant may use.
    pub memory: Option<u64>,
}

/// Where a signal may reach its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signals {
    /// Between the same two syscalls in every variant.
    Synchronous,
    /// Only at a syscall.
    AtCalls,
}

/// All that an [`Engine`](crate::Engine) needs, and that can be sent to its thread.
#[derive(Debug)]
pub struct Options {
    pub(crate) rules: Rules,
    pub(crate) empty: EmptyBox,
}

impl Options {
    /// Makes the empty box for the followers. The calling process must have only one thread.
    pub fn new(rules: Rules) -> Result<Self> {
        Ok(Self { rules, empty: Zygote::prepare()? })
    }
}
