//! What recording costs a server. Its client runs outside the box, and reaches it through a published port.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use cordon_testkit::{Scene, free_port, until};

use crate::Row;
use crate::figure::{Figure, seconds};
use crate::recording::{Way, compare, log_bytes, single};

pub const ROWS: &[Row] = &[
    Row { name: "nginx", about: "recording nginx under wrk", runs: 5, measure: nginx },
    Row { name: "redis", about: "recording redis under redis-benchmark", runs: 5, measure: redis },
    Row { name: "idle-redis", about: "the log of a redis that has nothing to do", runs: 1, measure: idle_redis },
];

/// A server, by the shell commands that concern it. Each is given its port as `$0`.
struct Server {
    name: &'static str,
    serve: &'static str,
    /// A request that it answers once it is up.
    greeting: &'static str,
    /// Prints how many requests were answered, and how many in a second.
    load: &'static str,
}

fn measure(scene: &Scene, server: &Server, runs: usize) -> Vec<Figure> {
    let requests = Cell::new(0.0);
    let mut figures = compare(scene, server.name, "µs a request", 1.5, runs, &|way| {
        let (port, start) = (free_port().to_string(), Instant::now());
        let options = ["--rm", "-p", &format!("{port}:{port}")];
        let mut running = way.command(scene, &options, &["sh", "-ec", server.serve, &port]).any_status().spawn();
        until("the server is up", || answers(&port, server.greeting));
        let report = scene.host_sh(server.load).arg(&port).run().stdout;
        let [count, rate] =
            report.split_whitespace().map(|it| it.parse::<f64>().expect("a number")).collect::<Vec<_>>()[..]
        else {
            panic!("the client reported {report:?}");
        };
        if way == Way::Recorded {
            requests.set(count);
        }
        if way.is_boxed() {
            running.signal(cordon_testkit::Signal::TERM);
        } else {
            // A tracer would pass no signal on.
            scene.host_sh("kill $(cat pid)").run();
        }
        running.wait();
        (1e6 / rate, start.elapsed().as_secs_f64())
    });
    figures.push(single(format!("{}: log", server.name), "bytes a request", log_bytes(scene) / requests.get(), 100.0));
    figures
}

fn answers(port: &str, greeting: &str) -> bool {
    let ask = |mut server: TcpStream| server.write_all(greeting.as_bytes()).and_then(|()| server.read_exact(&mut [0]));
    TcpStream::connect(format!("127.0.0.1:{port}")).and_then(ask).is_ok()
}

fn nginx(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    scene.write("index.html", "a page\n".repeat(100));
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let site = "server { listen 127.0.0.1:PORT; root .; }";
    scene.write("template", format!("daemon off; pid pid; events {{}} http {{ access_log off; {temporary} {site} }}"));
    let server = Server {
        name: "nginx",
        serve: "sed s/PORT/$0/ template >nginx.conf; exec nginx -e stderr -p $PWD -c nginx.conf",
        greeting: "GET / HTTP/1.0\r\n\r\n",
        load: "wrk -t1 -c15 -d2s http://127.0.0.1:$0/ | awk '/requests in/ { print $1 } /^Requests.sec/ { print $2 }'",
    };
    measure(&scene, &server, runs)
}

fn redis(runs: usize) -> Vec<Figure> {
    let server = Server {
        name: "redis",
        serve: "exec redis-server --bind 127.0.0.1 --port $0 --save '' --pidfile $PWD/pid",
        greeting: "PING\r\n",
        load: "echo 50000; redis-benchmark -p $0 -n 50000 -r 10000 -t set --csv | tail -n 1 | cut -d'\"' -f4",
    };
    measure(&Scene::user(), &server, runs)
}

fn idle_redis(_: usize) -> Vec<Figure> {
    let scene = Scene::user();
    let [brief, long] = [2, 22].map(Duration::from_secs).map(|time| {
        let argv = ["timeout", "--preserve-status", &time.as_secs().to_string(), "redis-server", "--save", ""];
        (seconds(Way::Recorded.command(&scene, &["--rm"], &argv)), log_bytes(&scene))
    });
    vec![single("idle redis: log".into(), "GB a day", (long.1 - brief.1) / (long.0 - brief.0) * 86_400.0 / 1e9, 0.2)]
}
