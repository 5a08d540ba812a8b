//! What must raise no alarm, and must be no different for the guard.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{LINUX_6_1, LINUX_6_12, guarded, with_machine};

fn be_busy(release: &str, seconds: u64) {
    let scene = with_machine(release);
    let run = guarded(&scene, &["--epoch", "50ms"], &format!("/opt/busy.sh {seconds}"));
    let done = run.timeout(Duration::from_secs(seconds + 300)).run();
    assert_eq!(BTreeSet::from_iter(done.stdout.lines()).len(), 6, "{}", done.stdout);
    done.says("traced its kernel's functions").says("set a kprobe at vfs_read+0x");
}

#[test]
fn a_busy_guest_raises_no_alarm() {
    be_busy(LINUX_6_12, if cordon_testkit::is_thorough() { 600 } else { 1 });
    be_busy(LINUX_6_1, 1);
}

#[test]
fn programs_crash_and_exec_as_they_would() {
    let script = "for signal in SEGV ABRT; do sh -c \"kill -$signal \\$\\$\" || echo $?; done
        (trap '' BUS; sh -c 'kill -BUS $$; echo ignored')
        env nice perl -e 'exec qw(echo a b c d e f g)'";
    assert_eq!(guarded(&with_machine(LINUX_6_12), &[], script).run().stdout, "139\n134\nignored\na b c d e f g\n");
}

#[test]
fn interrupts_are_replayed_at_the_same_instruction() {
    let scene = with_machine(LINUX_6_12);
    let recorded = guarded(&scene, &["--record"], "/opt/interrupted").run().stdout;
    let counts = |kind| BTreeSet::from_iter(recorded.lines().filter_map(|line| line.strip_prefix(kind)));
    assert!(counts("shared: ").iter().any(|count| !count.ends_with("000000")), "they never overlapped: {recorded}");
    assert!(counts("signal: ").len() >= 5, "{recorded}");
    assert_eq!(scene.cordon(["replay", "m"]).run().stdout, recorded);
}
