//! The black-box harness of cordon's integration tests.
//!
//! A [`Scene`] is a user with a scratch home, working directory and state directory. Whatever goes wrong panics, with
//! the command and its standard error.
//!
//! ```no_run
//! for scene in cordon_testkit::Scene::everyone() {
//!     scene.write("notes", "old\n");
//!     scene.sh("try", "echo new >notes").run();
//!     assert_eq!(scene.read("notes"), "old\n");
//!     scene.cordon(["diff", "nosuchbox"]).status(cordon_testkit::OWN_ERROR).run();
//! }
//! ```

mod command;
mod disk;
mod faults;
mod machines;
mod manual;
mod scene;
pub mod tree;

use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

pub use command::{Background, Cmd, Output};
pub use disk::Disk;
pub use faults::{FIRST_TASK, Fault, Syscall, Trace, sweep};
pub use rustix::io::Errno;
pub use rustix::process::Signal;
pub use scene::{ORDINARY_USER, Scene};
pub use serde_json::{Value, json};

/// The exit status for an alarm.
pub const ALARM: i32 = 120;
/// The exit status for a damaged recording or a replay that diverged.
pub const UNFAITHFUL: i32 = 121;
/// The exit status when cordon could not do what was asked.
pub const OWN_ERROR: i32 = 125;
/// The exit status for a command line that makes no sense.
pub const USAGE: i32 = 2;

/// Long enough that only a hang reaches it, however busy the machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Whether this is the tier `thorough`, in which a test that tries a sample of its cases tries them all.
pub fn is_thorough() -> bool {
    std::env::var_os("NEXTEST_PROFILE").is_some_and(|profile| profile == "thorough")
}

/// Waits for `condition` to hold. `what` names it, should it never.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    until_some(what, || condition().then_some(()));
}

/// The first value that `attempt` gives.
#[track_caller]
pub fn until_some<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(PATIENCE, attempt) else { panic!("gave up waiting until {what}") };
    value
}

fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return Some(value);
        }
        if start.elapsed() > limit {
            return None;
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

/// A loopback TCP port that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|probe| probe.local_addr()).expect("a free port").port()
}
