//! `report -o`, as a real browser shows it.

use std::io::Write;
use std::net::TcpStream;

use cordon_testkit::{ALARM, Scene, Value, free_port, json, until};

use crate::{entries, record};

const OVERFLOW: &str = r#"#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) {
    char *name = malloc(8); /* MADE <b>here</b> */
    for (int at = 0; words[1][at]; at++)
        name[at] = words[1][at]; /* SPOILED */
    puts("done");
}
"#;

/// Opens `page.html`, and returns the value of `probe`: the body of an async function of its `page` and `view`.
fn browse(scene: &Scene, probe: &str) -> Value {
    // The page's own policy would let no probe run inside it.
    let frame = format!(
        "<iframe src=page.html width=1200 height=900></iframe><pre></pre><script>
        const settle = () => new Promise(done => setTimeout(done, 50));
        const probe = async (page, view) => {{
            const texts = query => [...page.querySelectorAll(query)].map(it => it.textContent);
            {probe}
        }};
        const show = value => document.querySelector('pre').textContent = encodeURIComponent(JSON.stringify(value));
        onload = () => settle().then(() => probe(frames[0].document, frames[0])).then(show, error => show(`${{error}}`));
        </script>"
    );
    let frame = scene.write("frame.html", frame);
    // With no network, so that the browser cannot call home.
    let browser = scene.host("unshare").args(["-rn", "chromium", "--headless", "--no-sandbox", "--disable-gpu"]);
    let flags = ["--allow-file-access-from-files", "--virtual-time-budget=10000", "--dump-dom"];
    let dumped = browser.args(flags).arg(frame).run().stdout;
    let answer = dumped.split_once("<pre>").and_then(|(_, rest)| rest.split_once("</pre>")).expect("the frame").0;
    percent_encoding::percent_decode_str(answer).decode_utf8().unwrap().parse().unwrap()
}

fn overflow(scene: &Scene, source: &str, flags: &[&str]) {
    scene.write("name.c", source);
    scene.host_sh("gcc -g -O0 name.c -o name").run();
    scene.cordon(["run", "--box", "b", "--guard"]).args(flags).args(["./name", "much-too-long"]).status(ALARM).run();
}

#[test]
fn the_verdict_comes_first_and_then_the_culprit_with_its_source() {
    let scene = Scene::user();
    overflow(&scene, OVERFLOW, &["--record"]);
    assert_eq!(entries(&scene, &["--kind", "alarm"])[0]["scanner"], "heap");
    scene.cordon(["report", "b", "-o", "page.html"]).run().says("quotes this host's").says("name.c");
    let probe = "return [[...page.querySelectorAll('section')].map(it => it.id), texts('h1'), texts('.own'), texts('.subject title')]";
    let seen = browse(&scene, probe);
    assert_eq!(seen[0], json!(["verdict", "culprit", "timeline", "causes", "files", "connections"]));
    assert!(seen[1][0].as_str().unwrap().starts_with("Alarm: "), "{seen}");
    assert_eq!(
        seen[2],
        json!([
            "6        name[at] = words[1][at]; /* SPOILED */",
            "4    char *name = malloc(8); /* MADE <b>here</b> */"
        ])
    );
    assert!(seen[3][0].as_str().unwrap().ends_with("./name much-too-long"), "{seen}");
}

#[test]
fn a_run_that_was_not_recorded_has_a_page_too() {
    let scene = Scene::user();
    overflow(&scene, OVERFLOW, &[]);
    scene.cordon(["report", "b", "-o", "page.html"]).run();
    let page = scene.read("page.html");
    assert!(page.contains("<h1>Alarm: ") && page.contains("was not recorded") && page.contains("MADE"));
}

#[test]
fn debug_information_cannot_pull_private_files_into_the_page() {
    let secret = "hunter2\n".repeat(20);
    for named in ["../home/key", "../home/private.c", "notes.txt", ".hidden/key.c", "link.c"] {
        let scene = Scene::user();
        for name in ["../home/key", "../home/private.c", "notes.txt", ".hidden/key.c"] {
            scene.write(name, &secret);
        }
        scene.host_sh("ln -s notes.txt link.c").run();
        overflow(&scene, &format!("#line 1 {:?}\n{OVERFLOW}", scene.path(named)), &[]);
        scene.cordon(["report", "b", "-o", "page.html"]).run();
        let page = scene.read("page.html");
        assert!(page.contains(named) && !page.contains("hunter2"), "{named}");
        if named.ends_with("private.c") {
            assert!(
                !scene.cordon(["report", "b", "-o", "-"]).current_dir(&scene.home).run().stdout.contains("hunter2")
            );
            scene.cordon(["report", "b", "-o", "-", "--source", "../home"]).run().shows("hunter2");
        }
    }
}

#[test]
fn source_that_the_run_read_comes_from_the_recording() {
    let scene = Scene::user();
    scene.write("name.c", OVERFLOW);
    scene.sh_with("b", &["--record", "--guard"], "gcc -g -O0 name.c -o name; ./name much-too-long").status(ALARM).run();
    scene.write("name.c", "changed since\n".repeat(20));
    let written = scene.cordon(["report", "b", "-o", "-"]).run();
    assert!(!written.shows("SPOILED").shows("as the run saw it").stdout.contains("changed since"));
}

#[test]
fn text_from_the_box_stays_text_and_nothing_is_loaded() {
    let scene = Scene::user();
    let attack = r#""'></title></script><!--<script>top.hit=1</script><img src=x onerror=top.hit=1>"#;
    scene.write("attack", attack);
    scene.write("../home/.profile", "old\n");
    record(&scene, r#"n=$(tr / '|' <attack); cp attack "$n"; sh -c 'cat "$0" >>~/.profile' "$n" "$(cat attack)""#);
    scene.cordon(["report", "b", "-o", "page.html"]).run();
    let probe = "return [top.hit ?? 0, page.querySelectorAll('img, [src], link, a:not([href^=\"#\"])').length, page.scripts.length,
        view.performance.getEntriesByType('resource').length, texts('h1')[0], texts('#files .new'), texts('#entries td, svg title')]";
    let seen = browse(&scene, probe);
    assert_eq!(seen.as_array().unwrap()[..4], [0, 0, 2, 0]);
    assert_eq!(seen[4], "This run was not guarded, and some changes need a look");
    assert_eq!(seen[5], json!([format!("+{attack}"), format!("+{attack}")]));
    assert!(seen[6].as_array().unwrap().iter().filter(|it| it.as_str().unwrap().contains("<img src=x")).count() > 2);
}

#[test]
fn the_timeline_zooms_and_filters_and_a_long_one_is_sampled() {
    let scene = Scene::user();
    crate::record_python(
        &scene,
        "import os\nfor n in range(20000): os.mkdir(f'{n}'); os.rmdir(f'{n}')\nos.mkdir('needle')",
    );
    scene.cordon(["report", "b", "-o", "page.html"]).run();
    assert!(scene.read("page.html").len() < 3 << 20);
    let probe = "const find = id => page.getElementById(id), count = () => parseInt(find('shown').textContent), counts = [count()];
        const pixels = find('chart').toDataURL();
        for (const id of ['zoom-in', 'zoom-in', 'zoom-out', 'zoom-all']) { find(id).click(); await settle(); counts.push(count()); }
        const note = find('shown').textContent, rows = texts('#entries tr').length;
        Object.assign(find('search'), {value: 'NEEDLE'}).dispatchEvent(new Event('input'));
        await settle();
        return {counts, note, rows, found: texts('#entries td:last-child'), redrawn: pixels != find('chart').toDataURL()}";
    let seen = browse(&scene, probe);
    let [all, half, quarter, half_again, all_again] = [0, 1, 2, 3, 4].map(|at| seen["counts"][at].as_u64().unwrap());
    assert!(quarter <= half && half < all && (half_again, all_again) == (half, all), "{seen}");
    assert!(seen["note"].as_str().unwrap().contains("of the run's 40002") && seen["rows"] == 300, "{seen}");
    assert_eq!(
        [&seen["found"], &seen["redrawn"]],
        [&json!([format!("made the folder {}", scene.path("needle").display())]), &json!(true)]
    );
}

#[test]
fn the_page_masks_secrets_unless_asked_not_to() {
    let scene = Scene::user();
    let marked = format!("ghp_{}", "k3Y".repeat(12));
    let secrets = [
        &*marked,
        "in-a-file-1",
        "was-there-2",
        "by-option-3",
        "in-the-env-4",
        "of-a-key-5",
        "withheld-6",
        "of-a-url-7",
    ];
    scene.write("settings.ini", "password = was-there-2\ndebug = 0\n");
    scene.write("policy.toml", "[guard]\nforbid_output = ['leak']");
    // The long argument puts the token where a command line is cut short.
    let script = format!(
        r#"printf 'password = in-a-file-1\ndebug = 1\n' >settings.ini; /bin/true {} {marked}
        /bin/true --password 'two by-option-3' https://ada:of-a-url-7@example.test; echo in-a-file-1 >copy
        DEPLOY_TOKEN=in-the-env-4 sh -c '/bin/true $DEPLOY_TOKEN; echo $DEPLOY_TOKEN >notes'
        printf -- '-----BEGIN PRIVATE KEY-----\nof-a-key-5\n-----END PRIVATE KEY-----\n' >identity
        printf 'leak\r\nCookie: withheld-6\r\n'"#,
        "x".repeat(170)
    );
    scene.write("script", script);
    let run = ["run", "--box", "b", "--record", "--guard", "--policy", "policy.toml", "--", "sh", "script"];
    scene.cordon(run).status(ALARM).run();
    let masked = scene.cordon(["report", "b", "-o", "-"]).run();
    masked.says("--show-secrets").shows("+debug = 1").shows("-password = [masked]").shows("+password = [masked]");
    let shown = scene.cordon(["report", "b", "-o", "-", "--show-secrets"]).run().stdout;
    for secret in secrets.map(|secret| &secret[..10]) {
        assert!(shown.contains(secret) && !masked.stdout.contains(secret), "{secret}");
    }
}

#[test]
fn only_a_guarded_run_is_given_the_all_clear() {
    let scene = Scene::user();
    let calm = r#"id="verdict" class="calm""#;
    scene.sh_with("b", &["--record"], "true").run();
    let page = scene.cordon(["report", "b", "-o", "-"]).run();
    assert!(!page.shows("was not guarded").stdout.contains(calm));
    for subject in ["b", "b.1"] {
        assert!(!scene.cordon(["report", subject]).run().shows("Not guarded").stdout.contains("No alarm"));
    }
    scene.sh_with("b", &["--record", "--guard"], "true").run();
    scene.cordon(["report", "b.2", "-o", "-"]).run().shows("No alarm was raised").shows(calm);
    scene.cordon(["report", "b"]).run().shows("No alarm was raised").shows("only 1 of the box's 2 runs");
}

#[test]
fn the_verdict_names_the_client_whose_input_did_the_harm_and_not_the_latest() {
    let scene = Scene::user();
    let server = r#"#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    struct sockaddr_in at = {AF_INET, htons(80)};
    int door = socket(AF_INET, SOCK_STREAM, 0), peer = -1;
    bind(door, (void *)&at, sizeof at), listen(door, 9), write(1, "ready", 5);
    for (int count = 0; count < 3; count++) {
        char line[99] = "";
        read(peer = accept(door, 0, 0), line, 98);
        strcpy(malloc(8), line);
    }
    write(peer, "done", 4), pause();
}"#;
    scene.write("server.c", server);
    scene.host_sh("gcc -g -w server.c -o server").run();
    let port = free_port();
    let run = scene.cordon([
        "run",
        "--box",
        "b",
        "--record",
        "--guard",
        "--epoch",
        "1h",
        &format!("-p{port}:80"),
        "./server",
    ]);
    let run = run.status(ALARM).spawn();
    until("the server is ready", || run.stdout().contains("ready"));
    let clients = ["early", "much-too-long", "late"].map(|text| {
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(text.as_bytes()).map(|()| client).unwrap()
    });
    run.wait();
    let guilty =
        format!("last input from outside the box: <b>TCP connection from {}", clients[1].local_addr().unwrap());
    scene.cordon(["report", "b", "-o", "-"]).run().shows(&guilty);
}

#[test]
fn after_a_restart_every_command_means_the_recording_with_the_alarm() {
    let scene = Scene::user();
    scene.write("policy.toml", "[guard]\nforbid_output = ['leak']");
    let flags = ["--record", "--guard", "--on-alarm", "restart", "--policy", "policy.toml"];
    scene.sh_with("b", &flags, "if read word; then echo $word; sleep 60; fi").stdin("leak\n").any_status().run();
    scene.cordon(["report", "b"]).run().shows("cordon timeline b.1");
    scene.cordon(["report", "b", "-o", "-"]).run().shows("<title>b.1:").shows("<h1>Alarm");
    scene.cordon(["timeline", "b"]).run().shows("ALARM").says("b means b.1").says("b.2");

    scene.sh_with("b", &["--record"], "/bin/true later").run();
    scene.cordon(["report", "b", "-o", "-"]).run().shows("<title>b.3:").shows("alarms from other runs too: b.1");
    scene.cordon(["timeline", "b"]).run().shows("later");
}
