//! Measuring a box's layers, of which the kernel keeps no count.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_base::{Context, OrLog, Result, os_text};
use cordon_sys::channel::{Channel, readable};
use cordon_sys::tree::{open_directory, walk};
use rustix::fs::CWD;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{Owner, OwnerJob, OwnerProcess};

/// The longest time between two polls of any quota.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Bytes on disk in a box's layers. Each entry counts for at least a block, so that empty files are not free.
fn disk_usage(store: &Path) -> io::Result<u64> {
    let (mut total, mut linked) = (0, HashSet::new());
    // `work` holds the file that is being copied up.
    for name in ["upper", "work"] {
        let layer = match open_directory(CWD, store.join(name)) {
            Err(Errno::NOENT) => continue,
            other => other?,
        };
        walk(layer.as_fd(), &mut |_, _, status| {
            let is_new = status.st_nlink == 1 || linked.insert(status.st_ino);
            total += if is_new { (status.st_blocks as u64 * 512).max(4096) } else { 256 };
            Ok(())
        })?;
    }
    Ok(total)
}

/// Answers each request with the usage of the box in this directory.
#[derive(Serialize, Deserialize)]
struct Measure(#[serde(with = "os_text")] PathBuf);

impl OwnerJob for Measure {
    fn run(self, mut descriptors: Vec<OwnedFd>) -> Result<()> {
        let channel = Channel::<_, ()>::new(descriptors.pop().ok_or(io::ErrorKind::InvalidInput)?);
        while channel.receive().is_some() {
            channel.send(&disk_usage(&self.0).map_err(|error| error.to_string())).cannot("report")?;
        }
        Ok(())
    }
}

/// A process that measures a box's layers on request. It has the power to enter directories that the box has closed,
/// which the supervisor lacks, and a long walk holds up nobody.
pub(super) struct DiskMeter {
    channel: Channel<(), Result<u64, String>>,
    process: OwnerProcess,
    asked: Option<Instant>,
    due: Instant,
}

impl DiskMeter {
    pub fn start(owner: &Owner, directory: &Path) -> Result<Self> {
        let (channel, far) = Channel::pair().cannot("make a socket")?;
        let process = OwnerProcess::spawn(owner, Measure(directory.into()), vec![far])?;
        Ok(Self { channel, process, asked: None, due: Instant::now() })
    }

    /// A new measurement, if one has come in. At most a tenth of the time is spent on measuring.
    pub fn poll(&mut self) -> Option<Result<u64, String>> {
        let Some(asked) = self.asked else {
            if self.due <= Instant::now() {
                self.ask();
            }
            return None;
        };
        match readable(&[self.channel.as_fd()], Some(Duration::ZERO)) {
            Ok(ready) if !ready[0] => None,
            Ok(_) => {
                self.due = Instant::now() + asked.elapsed().saturating_sub(LONGEST_PAUSE) * 9;
                Some(self.answer())
            }
            Err(error) => Some(Err(error.to_string())),
        }
    }

    /// Waits for a measurement that begins now.
    pub fn measure(&mut self) -> Result<u64, String> {
        if self.asked.is_some() {
            self.answer()?;
        }
        self.ask();
        self.answer()
    }

    fn ask(&mut self) {
        // A meter that is gone shows when its answer is read.
        let _ = self.channel.send(&());
        self.asked = Some(Instant::now());
    }

    fn answer(&mut self) -> Result<u64, String> {
        self.asked = None;
        self.channel.receive().unwrap_or_else(|| Err("the process that measures it was killed".into()))
    }

    pub fn stop(self) {
        drop(self.channel);
        self.process.finish().or_log("end the process that measures the box");
    }
}
