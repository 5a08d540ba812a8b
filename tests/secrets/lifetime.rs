//! Where the key comes from, and where it stays.

use cordon_testkit::{OWN_ERROR, Scene, USAGE, until};

use crate::api::{KEY, PLACEHOLDER, with_api};

#[test]
fn a_service_has_the_key_of_whoever_starts_it_and_lends_it_to_those_who_join() {
    with_api(|api| {
        let service = "call https://one.test; echo $LINK; exec sleep 999";
        api.sh("b", &["--detach"], service).env("LINK", format!("one.test/{KEY}")).run();
        until("the service has called", || api.scene.service_output("b").contains(PLACEHOLDER));
        let search = "call https://one.test; env; cat /proc/*/environ /proc/*/cmdline /run/cordon/* 2>&1 || :";
        for joiner in [api.keyless_sh("b", &[], search), api.sh("b", &[], search).env("COPY", KEY)] {
            let seen = joiner.run().bytes;
            assert!(
                !String::from_utf8_lossy(&seen).contains(KEY) && !String::from_utf8_lossy(&seen).contains("PRIVATE")
            );
        }
        api.keyless(&["stop", "b"]).run();
        api.check_nothing_stored();

        api.keyless(&["start", "b"]).status(OWN_ERROR).run().says("needs the variable KEY");
        api.keyless(&["start", "b"]).env("KEY", "a newer key").run();
        let keys = [KEY, KEY, KEY, "a newer key"].map(|key| format!("2.0 one.test Bearer {key}"));
        assert_eq!(api.requests(4), keys);
    });
}

#[test]
fn the_key_lasts_through_a_restart_after_an_alarm() {
    with_api(|api| {
        api.scene.write("policy.toml", "on-alarm = 'restart'\n[guard]\nmode = 'sync'\nforbid_output = ['swordfish']");
        api.sh("b", &["--detach", "--policy", "policy.toml"], "call https://one.test; echo swordfish; sleep 999").run();
        assert_eq!(api.requests(2)[..2], [(); 2].map(|()| format!("2.0 one.test Bearer {KEY}")));
    });
}

#[test]
fn the_proxy_is_confined_and_ends_with_its_box() {
    with_api(|api| {
        api.sh("b", &["--detach"], "exec sleep 999").run();
        let pid = api.scene.cordon(["logs", "b", "--diagnostics"]).run().stdout;
        let supervisor = pid.split("pid=").nth(1).unwrap().split(' ').next().unwrap();
        let children = std::fs::read_to_string(format!("/proc/{supervisor}/task/{supervisor}/children")).unwrap();
        let status = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let proxy = children.split(' ').find(|pid| status(pid).contains("cordon-proxy")).unwrap();
        for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000000"] {
            assert!(status(proxy).contains(line), "{line}");
        }
        api.scene.host("cat").arg(format!("/proc/{proxy}/environ")).status(1).run();
        api.keyless(&["stop", "b"]).run();
        assert_eq!(status(proxy), "");
    });
}

#[test]
fn a_secret_if_set_does_nothing_without_its_variable() {
    with_api(|api| {
        api.scene.write("policy.toml", "secret-if-set = 'KEY@one.test'");
        let run = || api.keyless_sh("b", &["--policy", "policy.toml"], "echo ${KEY-unset}; call https://one.test");
        assert_eq!(run().status(6).run().says("--allow HOST").stdout, "unset\n");
        run().env("KEY", KEY).run().shows(PLACEHOLDER);
        assert_eq!(api.requests(1), [format!("2.0 one.test Bearer {KEY}")]);
    });
}

#[test]
fn a_mistake_is_refused_without_showing_the_key() {
    let scene = Scene::user();
    let plain = "ghp_0a1B2c3D4e5F6g7H";
    let refused = |options: &[&str], key: &str, status: i32, cause: &str| {
        let output = scene.sh_with("b", options, "true").env("KEY", key).status(status).run();
        output.says(cause);
        assert!(key.is_empty() || !output.stderr.contains(key), "{}", output.stderr);
    };
    for secret in
        ["KEY", "KEY@", "@a.test", "KEY@https://a.test", &format!("KEY={KEY}@a.test"), &format!("{KEY}@a.test")]
    {
        refused(&["--secret", secret], KEY, USAGE, "NAME@HOST");
    }
    refused(&["--secret", &format!("{plain}@a.test")], plain, USAGE, "not its value");
    for secret in ["KEY@*.a.test", "KEY@a.test:8443", "KEY@203.0.113.7"] {
        refused(&["--secret", secret], KEY, USAGE, "port 443 of a host with a name");
    }
    for (key, cause) in [("", "needs the variable KEY"), ("tiny", "8 to"), ("two lines\nof a key", "one line")] {
        refused(&["--secret", "KEY@a.test"], key, OWN_ERROR, cause);
    }
    refused(&["--secret", "KEY@a.test", "--env", &format!("COPY={KEY}")], KEY, OWN_ERROR, "command line");
    scene.write("policy.toml", format!("env = 'COPY={KEY}'"));
    refused(&["--secret", "KEY@a.test", "--policy", "policy.toml"], KEY, OWN_ERROR, PLACEHOLDER);
    let machine = scene.cordon(["create", "b", "--machine", "--secret", "KEY@a.test"]);
    machine.status(OWN_ERROR).run().says("--secret does not apply to a machine");
    assert_eq!(scene.cordon(["ls", "--json"]).json()["boxes"], cordon_testkit::json!([]));
}
