//! What is read from beneath a guest, compared with what the guest itself says, and with lies in it.

use cordon_introspect::Kernel;
use cordon_testkit::{ALARM, json};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{LINUX_6_1, LINUX_6_12, alarms, evidence, guarded, liar, policy, with_machine};

const SCRIPT: &str = "cd /tmp; exec 7>kept 8>gone; rm gone
    setpriv --reuid 1000 --regid 2000 --clear-groups /opt/server 8000 &
    until [ -e /proc/$!/fd/4 ] && grep -q :1F40 /proc/net/tcp; do :; done
    echo $! $(uname -r) $(cut -d' ' -f1 /proc/modules); sleep 1; echo swordfish; wait";

#[test]
fn processes_files_sockets_and_modules_are_as_the_guest_has_them() {
    for scene in [LINUX_6_1, LINUX_6_12].map(with_machine) {
        let said = guarded(&scene, &policy(&scene, "forbid_output = ['swordfish']"), SCRIPT).status(ALARM).run().stdout;
        let (alarm, words) = (&alarms(&scene, "m")[0], Vec::from_iter(said.split_whitespace()));
        assert_eq!((&alarm["machine"]["kernel"], &alarm["machine"]["modules"]), (&json!(words[1]), &json!(words[2..])));

        let pid: u32 = words[0].parse().unwrap();
        let is_server = |it: &&cordon_testkit::Value| it["pid"] == pid && it["program"] == "/opt/server";
        let server = alarm["processes"].as_array().unwrap().iter().find(is_server).unwrap();
        assert_eq!(server["argv"], json!(["/opt/server", "8000"]));
        assert_eq!(
            server["credentials"],
            json!({"uid": 1000, "euid": 1000, "gid": 2000, "egid": 2000, "capabilities": 0})
        );
        let files = Vec::from_iter(server["files"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()));
        let own = ["tcp socket 0.0.0.0:8000, listening", "udp socket 0.0.0.0:8000", "/tmp/kept", "/tmp/gone (deleted)"];
        assert_eq!(files[3..], own);

        survives_lies(&liar::ram_of(evidence(alarm, "alarm.dump")));
    }
}

fn survives_lies(ram: &Vec<u8>) {
    let kernel = Kernel::find(ram).unwrap();
    assert_eq!(liar::walk(&kernel, ram, &[]), 0);
    let lies = prop::collection::vec((prop_oneof![0..300u16, 0..8000u16], any::<u8>(), any::<u64>()), 1..24);
    let config = Config { cases: 48, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() };
    let failures = std::cell::Cell::new(0);
    let walk = |lies: Vec<liar::Lie>| {
        failures.set(failures.get() + liar::walk(&kernel, ram, &lies));
        Ok(())
    };
    TestRunner::new(config).run(&lies, walk).unwrap();
    assert!(failures.get() > 0, "no lie was ever noticed");
}
