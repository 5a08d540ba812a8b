//! How a process divides its descriptors among the uses whose number a box, or its clients, can choose.
//!
//! Each such use keeps within its share, and beyond that waits or does without. So none can take the descriptors that
//! an audit or a step of the recorder opens for a moment.

use rustix::process::{Resource, getrlimit};

/// For what a supervisor always has open, and for what it opens for a moment. The shares leave a sixteenth besides.
const RESERVE: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub enum Share {
    /// Published ports, their clients, and the box's questions to name servers.
    Network,
    /// The descriptors by which the kernel marks the pages that a process writes.
    Trackers,
    /// A task's pidfd and its files in /proc, which can be opened again.
    Handles,
    /// Files whose content has been stored.
    Contents,
    /// Files that are open for writing, and the copies with which they are compared.
    Witnesses,
}

impl Share {
    /// How many descriptors it may hold, under the limit as that is now.
    pub fn size(self) -> usize {
        let sixteenths = match self {
            Self::Network => 8,
            Self::Trackers => 3,
            Self::Handles => 2,
            Self::Contents | Self::Witnesses => 1,
        };
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into());
        (limit.saturating_sub(RESERVE) * sixteenths / 16) as usize
    }
}
