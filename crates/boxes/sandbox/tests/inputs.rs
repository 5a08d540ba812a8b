//! A sandbox with a root and a network that its caller chooses. Booting forks, so the tests run on the main thread.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use cordon_confine::Owner;
use cordon_sandbox::{Config, Root};
use cordon_store::{BoxOptions, Home, LockedBox};
use cordon_supervisor::command::Report;
use cordon_supervisor::{Removal, Stdio, Workload};
use cordon_sys::command::CommandSpec;
use libtest_mimic::{Arguments, Trial};

const PROBE: &str = r#"
    #include <stdio.h>
    #include <sys/stat.h>
    #include <unistd.h>
    int main(void) {
        struct stat network;
        fclose(fopen("/written", "w"));
        stat("/proc/self/ns/net", &network);
        printf("%d %lu", access("/etc/passwd", F_OK), network.st_ino);
    }"#;

/// Runs the probe in a root that holds nothing else, and returns the inode of its network namespace.
fn probe(network: Option<OwnedFd>) -> u64 {
    let scratch = tempfile::tempdir().unwrap();
    let (image, source) = (scratch.path().join("image"), scratch.path().join("probe.c"));
    fs::create_dir(&image).unwrap();
    fs::write(&source, PROBE).unwrap();
    assert!(
        Command::new("cc").arg("-static").arg(source).arg("-o").arg(image.join("probe")).status().unwrap().success()
    );

    let home = Home::open(Some(&scratch.path().join("state"))).unwrap();
    let locked = LockedBox::create(&home, &"b".parse().unwrap(), BoxOptions::default()).unwrap();
    cordon_sys::process::wait_until_alone();
    let config = Config { network, ..Config::new(Root::Directory(image.clone())) };
    let mut sandbox = Box::new(cordon_sandbox::boot(&locked, config).unwrap().sandbox);

    let (mut reader, writer) = std::io::pipe().unwrap();
    let streams = [(); 3].map(|()| writer.try_clone().unwrap().into());
    drop(writer);
    let command = CommandSpec { argv: vec!["/probe".into()], cwd: "/".into(), ..CommandSpec::default() };
    let channel = sandbox.spawn(command, Stdio::plain(streams), false).unwrap();
    assert!(matches!([channel.receive(), channel.receive()], [Some(Report::Started), Some(Report::Ended(0))]));
    assert_eq!(sandbox.finish(&locked, Removal::Never).outcome.notes, []);

    let mut printed = String::new();
    reader.read_to_string(&mut printed).unwrap();
    assert!(image.join("written").exists() && !locked.stopped_uncleanly());
    printed.strip_prefix("-1 ").expect("the host's files show").parse().unwrap()
}

fn inode(path: impl AsRef<Path>) -> u64 {
    fs::metadata(path).unwrap().ino()
}

fn main() {
    let own = Trial::test("a_directory_can_be_the_root", || {
        assert_ne!(probe(None), inode("/proc/self/ns/net"));
        Ok(())
    });
    let joined = Trial::test("root_can_give_a_box_an_existing_network", || {
        let make = || cordon_sys::setup::unshare_network().and_then(|()| File::open("/proc/thread-self/ns/net"));
        let network = std::thread::spawn(make).join().unwrap()?;
        let expected = network.metadata()?.ino();
        assert_eq!(probe(Some(network.into())), expected);
        Ok(())
    });
    let trials = vec![own, joined.with_ignored_flag(!Owner::current().privileged)];
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit();
}
