//! The usual harness runs each test on a second thread, where no fork server can be started.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use cordon_sys::fork_server::{self, Program};
use libtest_mimic::{Arguments, Trial};
use rustix::thread::UnshareFlags;

#[derive(serde::Serialize, serde::Deserialize)]
struct Greet(String);

impl Program for Greet {
    fn main(self, mut descriptors: Vec<OwnedFd>) -> u8 {
        let parent = std::os::unix::process::parent_id();
        write!(std::fs::File::from(descriptors.remove(0)), "{} {parent}", self.0).unwrap();
        7
    }
}

fn greet() -> std::io::Result<(String, Option<i32>)> {
    let (mut reader, writer) = std::io::pipe()?;
    let child = fork_server::spawn(UnshareFlags::empty(), Greet("hello".into()), vec![writer.into()])?;
    let mut said = String::new();
    reader.read_to_string(&mut said)?;
    Ok((said, child.wait()?.exit_status()))
}

fn main() {
    let trial = Trial::test("a_process_with_threads_spawns_its_own_children_only_through_the_server", || {
        let expected = (format!("hello {}", std::process::id()), Some(7));
        let from_a_thread = || std::thread::spawn(greet).join().unwrap();
        assert_eq!(greet()?, expected);
        assert!(from_a_thread().is_err());

        cordon_sys::process::wait_until_alone();
        fork_server::start()?;
        assert_eq!(from_a_thread()?, expected);
        Ok(())
    });
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, vec![trial]).exit();
}
