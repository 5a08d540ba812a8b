//! The failures and their cures, in a real machine that is restored three times from one snapshot.

use cordon_testkit::Scene;

use crate::{compile, distinct, installed};

const RESTORES: usize = 3;

/// Makes the machine `m`, with these programs in `/opt`, and takes a snapshot of `service` once `ready` succeeds.
fn snapshot(scene: &Scene, programs: &[&str], service: &str, ready: &str) {
    scene.machine("m").args(programs.iter().flat_map(|name| ["--copy".into(), format!("{name}:/opt/")])).run();
    scene.sh_with("m", &["--detach"], &format!("mkdir /run/waiting; cd /run; {service} exec sleep 9999")).run();
    scene.sh("m", &format!("until {ready}; do sleep 0.2; done")).run();
    scene.cordon(["snapshot", "m", "s"]).run();
}

/// What `script` prints after each restore. It is given the number of that restore.
fn restored(scene: &Scene, script: &str) -> String {
    let each = (0..RESTORES).map(|number| {
        scene.cordon(["restore", "m", "s"]).run();
        scene.sh("m", script).arg(number.to_string()).run().stdout
    });
    each.collect()
}

#[test]
fn a_restore_splits_a_function_and_repeats_a_nonce_unless_they_have_the_library() {
    let scene = installed();
    compile(&scene, "counter.c", "-static -fgnu-tm");
    compile(&scene, "signer.c", "-static -lcrypto");
    let service = "export OPENSSL_CONF=/dev/null
        for kind in plain explicit transaction; do /opt/counter $kind >$kind & done
        for kind in careless careful; do /opt/signer $kind >$kind & done;";
    snapshot(&scene, &["counter", "signer"], service, "[ $(ls /run/waiting | wc -l) = 5 ]");
    let printed = restored(
        &scene,
        "cd /run; echo $0 >draft; mv draft message
        for kind in plain explicit transaction careless careful; do
            until [ -s $kind ]; do sleep 0.1; done; echo $kind $(cat $kind)
        done",
    );
    let of = |kind| String::from_iter(printed.split_inclusive('\n').filter_map(|line| line.strip_prefix(kind)));

    let rounds = |starts: &[u32]| {
        let round = |start: &u32| format!(" START {start}, END {},", start + 100);
        (String::from_iter(starts.iter().map(round)) + "\n").repeat(RESTORES)
    };
    assert_eq!(of("plain"), rounds(&[0, 100, 200, 300]));
    assert_eq!(of("explicit"), rounds(&[0, 100, 200, 200, 300]));
    assert_eq!(of("transaction"), of("explicit"));
    // One r with several values of s is one nonce for several messages.
    assert_eq!(distinct(&of("careless")), [1, RESTORES, 1, RESTORES]);
    assert_eq!(distinct(&of("careful")), [RESTORES; 4]);
}

#[test]
fn a_tls_server_repeats_its_hello_unless_it_has_the_default_guests_provider() {
    let scene = Scene::caller();
    // A ServerHello's second line of hex is all from its random.
    let randoms = r"for port in 4430 4431; do
        openssl s_client -connect 127.0.0.1:$port -msg </dev/null 2>/dev/null | grep -A2 ServerHello | sed -n 3p | tr -d ' '
    done | xargs";
    let service = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=m -keyout server.pem -out cert.pem
        cat cert.pem >>server.pem; chmod 644 server.pem
        OPENSSL_CONF=/dev/null openssl s_server -www -accept 127.0.0.1:4430 &
        setpriv --reuid=1 --regid=1 --clear-groups openssl s_server -www -accept 127.0.0.1:4431 &";
    snapshot(&scene, &[], service, &format!("[ $({randoms} | wc -w) = 2 ]"));
    assert_eq!(distinct(&restored(&scene, randoms)), [1, RESTORES]);
}
