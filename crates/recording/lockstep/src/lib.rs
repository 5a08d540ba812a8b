//! Variants of a program that act as one.
//!
//! The *leader* is the real process tree, in the box and under the recorder's loop. Each of its address spaces has a
//! [`troupe`] of [`follower`]s: processes in an empty box, laid out in other [`band`]s of addresses, whose calls never
//! reach the kernel. There are three kinds of call:
//!
//! ```text
//!   own      changes only private memory      each variant makes it by itself, whenever it likes     mapping
//!   led      only reads, and does not block   the leader runs ahead; followers get what it got       feed
//!   common   all the rest                     all meet; their requests agree; the leader makes it    meeting, outcome
//! ```
//!
//! From a meeting until one of them moves, the variants are *together*. That is when the turn changes hands, and when
//! signals are best delivered. A signal that cannot wait for that *breaks in* on a computation: see [`handlers`].

pub mod band;
mod company;
pub mod copies;
mod deadline;
mod disagreement;
mod feed;
pub mod follower;
pub mod handlers;
pub mod load;
pub mod mapping;
pub mod meeting;
pub mod outcome;
mod patience;
mod request;
mod seating;
pub mod spin;
pub mod swift;
mod timers;
pub mod troupe;

use std::path::PathBuf;
use std::time::Duration;

use cordon_confine::EmptyBox;

pub use self::band::MOST_VARIANTS;
pub use self::company::{Company, Source};
pub use self::disagreement::Leader;
pub use self::disagreement::{Difference, Divergence, Variant};
use cordon_monitor::Result;
use cordon_monitor::zygote::Zygote;

#[derive(Clone, Debug)]
pub struct Rules {
    /// With the leader. At least two, and at most [`MOST_VARIANTS`].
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
    /// Between the same two calls in every variant.
    Synchronous,
    /// Only at a call.
    AtCalls,
}

#[derive(Debug)]
pub struct Options {
    rules: Rules,
    empty: EmptyBox,
}

impl Options {
    /// The calling process must have only one thread.
    pub fn new(rules: Rules) -> Result<Self> {
        Ok(Self { rules, empty: Zygote::prepare()? })
    }
}

/// Runs the followers, on the recorder's thread.
pub struct Engine<'a> {
    pub options: Options,
    pub on_divergence: Box<dyn Fn(Divergence) + 'a>,
}

impl<'a> Engine<'a> {
    /// `on_divergence` is called at most once, with every process halted. They stay so until the box is killed.
    pub fn new(options: Options, on_divergence: impl Fn(Divergence) + 'a) -> Self {
        Self { options, on_divergence: Box::new(on_divergence) }
    }
}
