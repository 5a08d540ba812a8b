//! `run --variants` and `--variant`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use cordon_base::{Diagnostic, ErrorKind};
use cordon_lockstep::{self as lockstep, MOST_VARIANTS, Rules};
use cordon_sandbox::BoxOptions;
use serde::{Deserialize, Serialize};

const WINDOW: Duration = Duration::from_secs(10);

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[command(group = ArgGroup::new("lockstep").args(["variants", "builds"]))]
pub struct LockstepFlags {
    /// Run N differently laid-out copies in lockstep, and raise an alarm if they disagree
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(2..=MOST_VARIANTS as i64))]
    variants: Option<u8>,
    /// Run these builds in lockstep (repeatable); COMMAND gives the arguments, argv[0] included
    #[arg(long = "variant", value_name = "EXE", value_hint = clap::ValueHint::ExecutablePath)]
    #[serde(with = "cordon_base::os_text::list")]
    builds: Vec<PathBuf>,
    /// How long a variant may compute while another waits for it [default: 10s]
    #[arg(long, requires = "lockstep", value_name = "TIME", value_parser = crate::duration::parse)]
    window: Option<Duration>,
    /// Where variants take signals [default: sync]
    #[arg(long, requires = "lockstep", value_name = "WHERE")]
    signals: Option<Signals>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Signals {
    /// Between the same two system calls, even in the midst of a computation
    Sync,
    /// Only at a system call, for handlers that look at fast-changing state
    Calls,
}

impl LockstepFlags {
    pub fn is_on(&self) -> bool {
        self.variants.is_some() || !self.builds.is_empty()
    }

    /// Gives each build its whole path, so that a service finds it again. Returns what the leader is to run.
    pub fn resolve(&mut self) -> Result<Option<PathBuf>> {
        let usage = |cause: String, remedy| Diagnostic::new(cause, remedy).of_kind(ErrorKind::Usage);
        let count = self.builds.len();
        ensure!(
            count != 1,
            usage("one --variant has nothing to be compared with".into(), "give it once for each build")
        );
        ensure!(count <= MOST_VARIANTS, usage(format!("there can be at most {MOST_VARIANTS} variants"), "give fewer"));
        for build in &mut self.builds {
            *build = std::path::absolute(&build).with_context(|| format!("cannot find the variant {build:?}"))?;
        }
        Ok(self.builds.first().cloned())
    }

    /// The calling process must have only one thread.
    pub fn options(&self, of_box: &BoxOptions) -> Result<Option<lockstep::Options>> {
        // Only the first program can have builds, and with a display that is the shell which starts the X server.
        let clash = Diagnostic::new("--variant cannot be used in a box that has a display", "use --variants");
        ensure!(self.builds.is_empty() || !of_box.display, clash);
        let signals = match self.signals {
            None | Some(Signals::Sync) => lockstep::Signals::Synchronous,
            Some(Signals::Calls) => lockstep::Signals::AtCalls,
        };
        let (count, window) = (self.variants.map_or(self.builds.len(), usize::from), self.window.unwrap_or(WINDOW));
        let rules = Rules { count, builds: self.builds.clone(), window, signals, memory: of_box.quotas.memory };
        Ok(self.is_on().then(|| lockstep::Options::new(rules)).transpose()?)
    }
}
