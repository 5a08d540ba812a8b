//! Signals, by section 3 of the paper.

use cordon_testkit::{ALARM, Scene, Signal, until};

use crate::{THREE, TWO, build, run, with_program};

/// The order of things when each of three variants has the timer's signal in the given stretch.
fn scenario(expires: [u8; 3]) -> String {
    let scene = Scene::user();
    let builds = expires.map(|stretch| format!("--variant=in-{stretch}"));
    for stretch in expires {
        build(&scene, "scenario", &format!("in-{stretch}"), &[&format!("-DEXPIRES={stretch}")]);
    }
    run(&scene, &builds.each_ref().map(String::as_str), &["scenario"]).run().stdout.replace('\n', " ")
}

#[test]
fn scenario_a_one_early_signal_waits_for_the_others() {
    assert_eq!(scenario([1, 2, 2]), "first signal second ");
}

#[test]
fn scenario_b_a_majority_makes_the_third_skip_its_call() {
    assert_eq!(scenario([1, 1, 0]), "signal first second ");
    assert_eq!(scenario([0, 1, 1]), "signal first second ");
}

#[test]
fn scenario_c_a_pending_signal_counts_towards_a_later_majority() {
    assert_eq!(scenario([1, 2, 0]), "first signal second ");
    assert_eq!(scenario([0, 2, 0]), "first second ");
}

fn count(output: &str, word: &str) -> usize {
    output.lines().filter(|line| line.starts_with(word)).count()
}

#[test]
fn a_thousand_signals_a_second_raise_no_false_alarm() {
    let scene = with_program("ticking");
    for options in [TWO, THREE] {
        let output = run(&scene, options, &["./program"]).run().stdout;
        assert!(count(&output, "round") == 10 && count(&output, "tick") > 20, "{output}");
    }
}

#[test]
fn a_handler_that_shows_fast_changing_state_needs_delivery_at_calls() {
    let scene = with_program("ticking");
    let output = run(&scene, &["--variants", "2", "--signals", "calls"], &["./program", "peek"]).run().stdout;
    assert!(count(&output, "round") == 10 && count(&output, "tick") >= 10, "{output}");
    run(&scene, TWO, &["./program", "peek"]).status(ALARM).run();
}

#[test]
fn signals_break_in_on_a_recorded_run_too() {
    let scene = with_program("ticking");
    let output = run(&scene, &["--variants", "2", "--record"], &["./program"]).run().stdout;
    assert!(count(&output, "tick") > 20, "{output}");
    assert_eq!(scene.cordon(["replay", "b"]).run().stdout, output);
}

#[test]
fn a_loop_with_no_call_is_reached_by_signals_and_by_other_threads() {
    let scene = with_program("waiting");
    for options in [THREE, &["--variants", "2", "--record"]] {
        for (from, told) in [("child", "code 0, own value 0"), ("timer", "code -2, own value 1"), ("thread", "code 0")]
        {
            run(&scene, options, &["./program", from]).run().shows(told);
        }
    }
}

#[test]
fn a_signal_that_ends_the_program_goes_through_at_once() {
    let scene = with_program("waiting");
    let mut running =
        run(&scene, &["--variants", "2", "--signals", "calls"], &["./program", "outside"]).status(143).spawn();
    until("it waits", || running.stdout() == "waiting\n");
    running.signal(Signal::TERM);
    running.wait();
}

#[test]
fn expiries_that_wait_for_a_call_count_as_overruns_and_a_later_action_is_obeyed() {
    let scene = with_program("overruns");
    for mode in ["calls", "sync"] {
        let done = run(&scene, &["--variants", "2", "--signals", mode], &["./program"]).status(142).run();
        assert_eq!(done.stdout, "all counted\nonce\n");
    }
}

#[test]
fn every_expiry_of_a_fast_timer_is_a_signal_or_an_overrun() {
    let scene = with_program("expiries");
    for options in [&[], TWO, THREE] {
        assert_eq!(run(&scene, options, &["./program"]).run().stdout, "none lost\n", "{options:?}");
    }
}

#[test]
fn a_timer_that_breaks_in_again_and_again_acts_as_the_kernels_would() {
    let scene = with_program("repeating");
    for mode in ["plain", "slow", "call", "trap", "mask", "stack", "jump", "spoil"] {
        let (status, output) = if mode == "spoil" { (139, "") } else { (0, "unharmed\n") };
        for options in [&[], TWO, THREE] {
            assert_eq!(run(&scene, options, &["./program", mode]).status(status).run().stdout, output, "{mode}");
        }
    }
}
