//! Which requests get the key.

use cordon_testkit::Scene;

use crate::api::{Api, KEY, PLACEHOLDER, with_api};
use crate::world::in_world;

#[test]
fn the_key_goes_to_its_host_and_not_to_a_neighbour_at_the_same_address() {
    with_api(|api| {
        let script =
            "echo $KEY; call --http1.1 https://one.test; call --http2 https://one.test; call https://www.one.test";
        let ways = [&["--allow", "www.one.test"][..], &["--net"], &["--allow", "www.one.test", "--record", "--guard"]];
        for (name, options) in ["allow", "net", "watched"].into_iter().zip(ways) {
            let masked = format!("Bearer {}\n", "*".repeat(KEY.len()));
            let output = api.sh(name, options, script).env("CORDON_LOG", "trace").run();
            assert_eq!(output.stdout, format!("{PLACEHOLDER}\n{masked}{masked}Bearer {PLACEHOLDER}\n"));
            assert!(!output.stderr.contains(KEY) && !output.stderr.contains("confirmed"), "{}", output.stderr);
        }
        let each = [("1.1 one.test", KEY), ("2.0 one.test", KEY), ("2.0 www.one.test", PLACEHOLDER)];
        assert_eq!(
            api.requests(9),
            each.repeat(3).iter().map(|(to, key)| format!("{to} Bearer {key}")).collect::<Vec<_>>()
        );

        api.scene.cordon(["verify", "watched"]).run();
        api.check_nothing_stored();
        let connections = api.scene.cordon(["timeline", "watched", "--kind", "connect", "--json"]).run();
        connections.shows(r#""host":"one.test""#).shows(r#""host":"www.one.test""#);
    });
}

#[test]
fn each_host_gets_only_its_own_keys_by_either_family_and_for_any_user() {
    in_world(|world| {
        world.echo("203.0.113.11:7");
        for scene in Scene::everyone() {
            let api = Api::start(scene);
            let options = ["--secret", "OTHER@six.test", "--secret", "OTHER@STATIC.test:443"];
            let script = r#"for host in one six static; do
                    curl -sSo /dev/null -H "X-Api-Key: $KEY $OTHER" https://$host.test
                done
                ! call https://www.one.test && ! call http://static.test:7"#;
            api.sh("b", &options, script).env("OTHER", "another key").run().says("--allow static.test:7");
            let expected = [
                format!("2.0 one.test {KEY} cordon-secret-OTHER-placeholder"),
                format!("2.0 six.test {PLACEHOLDER} another key"),
                format!("2.0 static.test {PLACEHOLDER} another key"),
            ];
            assert_eq!(api.requests(3), expected);
        }
    });
}

#[test]
fn a_request_that_could_take_the_key_elsewhere_is_stopped() {
    with_api(|api| {
        let script = r#"for way in --http1.1 --http2; do
                call $way -H "Host: www.one.test" -w '%{http_code}\n' https://one.test
            done
            call --http1.1 --request-target https://www.one.test/ -w '%{http_code}\n' https://one.test
            call --http1.1 -X CONNECT --request-target one.test:443 -w '%{http_code}\n' https://one.test
            call -H "Host: one.test" https://www.one.test
            curl -sS -A "$KEY" https://one.test/agent"#;
        let output = api.sh("b", &["--net"], script).run();
        let backward = String::from_iter(PLACEHOLDER.chars().rev());
        let answers = Vec::from_iter(output.stdout.lines().filter(|line| !line.starts_with("cordon: ")));
        assert_eq!(answers, ["421", "421", "421", "405", &format!("Bearer {PLACEHOLDER}"), &backward]);
        output.says("does not name that host alone");
        assert!(!api.requests(2).concat().contains(KEY));
    });
}

#[test]
fn a_server_that_is_not_trusted_or_not_there_gets_nothing() {
    with_api(|api| {
        let untrusting = api.sh("b", &[], "! call -k https://one.test").env("SSL_CERT_FILE", "other.crt");
        untrusting.run().says("no key was sent to one.test").says("SSL_CERT_FILE");
        // Its certificate is for other names.
        api.sh("b", &["--secret", "KEY@two.test"], "! call -k https://two.test")
            .run()
            .says("no key was sent to two.test");
        // Nothing listens on this host, and curl's status says that it could not connect.
        api.sh("b", &["--secret", "KEY@this.test"], "call https://this.test").status(7).run();
        assert_eq!(api.requests(0), [""; 0]);
    });
}

#[test]
fn bulk_passes_unharmed_both_ways() {
    with_api(|api| {
        let digest = api.scene.host_sh("head -c 6M /dev/urandom >big; md5sum <big | cut -c-32").run().stdout;
        let script = "for way in --http1.1 --http2; do
                call $way -T big https://one.test/digest; cat big | call $way -T - https://one.test/digest
                call $way https://one.test/big | md5sum | cut -c-32
            done
            call https://www.one.test/big | md5sum | cut -c-32";
        assert_eq!(api.sh("b", &["--allow", "www.one.test"], script).run().stdout, digest.repeat(7));
    });
}

#[test]
fn a_client_hears_in_time_that_the_server_takes_no_more_requests() {
    with_api(|api| {
        let script = "call --cacert $SSL_CERT_FILE --stderr log -v 'https://one.test/last?[1-3]'; grep -c '^> GET' log";
        assert_eq!(api.sh("b", &[], script).run().stdout, "last\nlast\nlast\n3\n");
    });
}
