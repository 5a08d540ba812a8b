//! What programs make of their addresses raises no alarm while it shows none, and raises one when it does.

use cordon_testkit::Scene;

use crate::{THREE, TWO, build, caught, each, run, with_program};

const RECORDED: &[&str] = &["--variants", "3", "--record"];

#[test]
fn openssls_generator_gives_all_the_same_however_it_is_linked() {
    let scene = Scene::user();
    for flags in [&["-lcrypto"][..], &["-static-pie", "-s", "-lcrypto"]] {
        build(&scene, "drawing", "program", flags);
        let drawn = run(&scene, RECORDED, &["./program"]).run().stdout;
        assert_eq!(drawn.lines().collect::<std::collections::HashSet<_>>().len(), 4);
        assert_eq!(scene.cordon(["replay", "b"]).run().stdout, drawn);
        assert_eq!(each(&caught(&scene, run(&scene, TWO, &["./program", "leak"]), ""), "call"), ["write"; 2]);
    }
}

#[test]
fn nginx_serves_tls() {
    let script = r#"
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -keyout key -out cert
        {
            echo "daemon off; pid nginx.pid; events {} http { access_log off;"
            for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $kind;"; done
            echo "server { listen unix:tls ssl; ssl_certificate cert; ssl_certificate_key key; return 200 page; } }"
        } >nginx.conf
        /usr/sbin/nginx -e stderr -p "$PWD" -c nginx.conf &
        until test -S tls; do sleep 0.05; done
        curl -s --retry 9 --retry-connrefused --cacert cert --unix-socket tls https://x/
        kill -QUIT $!; wait"#;
    assert_eq!(Scene::user().sh_with("b", TWO, script).run().stdout, "page");
}

#[test]
fn python_imports_a_module_and_keeps_it_compiled() {
    let scene = Scene::user();
    scene.write("m.py", "x = 1\n");
    assert_eq!(run(&scene, RECORDED, &["/usr/bin/python3", "-Ec", "import m; print(m.x)"]).run().stdout, "1\n");
    assert!(scene.changes("b").keys().any(|path| path.ends_with(".pyc")));
    scene.cordon(["verify", "b"]).run();
}

#[test]
fn only_a_new_and_temporary_file_may_be_named_after_an_address() {
    let scene = with_program("naming");
    for options in [THREE, &["--variants", "2", "--strict"]] {
        assert_eq!(run(&scene, options, &["./program"]).run().stdout, "sound\n");
    }
    let alarm = caught(&scene, run(&scene, TWO, &["./program", "shared"]), "");
    assert_eq!(alarm["difference"]["is_address"], true);
    let alarm = caught(&scene, run(&scene, TWO, &["./program", "left"]), "");
    assert!(alarm["summary"].as_str().unwrap().contains("about to leave a file"), "{alarm}");
}

#[test]
fn only_a_private_data_file_may_be_given_pointers() {
    let scene = with_program("saving");
    for options in [THREE, &["--variants", "2", "--guard"]] {
        assert_eq!(run(&scene, options, &["./program"]).run().says("parts of pointers").stdout, "saved\n");
    }
    for fault in ["sent", "public", "short", "spelt", "computed", "reread", "mapped"] {
        scene.cordon(["rm", "b"]).run();
        assert_eq!(each(&caught(&scene, run(&scene, TWO, &["./program", fault]), ""), "call"), ["write"; 2], "{fault}");
    }
}

#[test]
fn a_helper_thread_may_nap_differently_in_each_variant() {
    let said = run(&with_program("napping"), THREE, &["./program"]).run().stdout;
    assert_eq!(["rang", "woke"].map(|word| said.matches(word).count()), [2, 2]);
}
