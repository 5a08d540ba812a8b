//! What recording, the guard and variants cost a server. Its client runs outside the box, and uses a published port.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use cordon_testkit::{ALARM, Scene, free_port, until};

use crate::figure::{Figure, Series, alternate, seconds};
use crate::lockstep::against_a_box;
use crate::recording::{Way, compare, log_bytes, single};
use crate::row::Row;

pub const ROWS: &[Row] = &[
    Row { name: "nginx", about: "recording nginx under wrk", runs: 5, measure: |runs| NGINX.recorded(runs) },
    Row {
        name: "redis",
        about: "recording redis under redis-benchmark",
        runs: 5,
        measure: |runs| REDIS.recorded(runs),
    },
    Row { name: "idle-redis", about: "the log of a redis that has nothing to do", runs: 1, measure: idle_redis },
    Row { name: "guard-nginx", about: "guarding nginx under wrk", runs: 5, measure: |runs| NGINX.guarded(runs) },
    Row {
        name: "guard-redis",
        about: "guarding redis under redis-benchmark",
        runs: 5,
        measure: |runs| REDIS.guarded(runs),
    },
    Row { name: "variants-nginx", about: "variants of nginx under wrk", runs: 5, measure: |runs| NGINX.led(runs) },
];

/// A server, by the shell commands that concern it. Each is given its port as `$0`.
struct Server {
    name: &'static str,
    serve: &'static str,
    /// A request that it answers once it is up.
    greeting: &'static str,
    /// Prints how many requests were answered, and how many in a second. `$1` is how many clients there are to be.
    load: &'static str,
    clients: u32,
}

const NGINX: Server = Server {
    name: "nginx",
    serve: "sed s/PORT/$0/ template >nginx.conf; exec nginx -e stderr -p $PWD -c nginx.conf",
    greeting: "GET / HTTP/1.0\r\n\r\n",
    load: "wrk -t1 -c$1 -d2s http://127.0.0.1:$0/ | awk '/requests in/ { print $1 } /^Requests.sec/ { print $2 }'",
    clients: 15,
};

const REDIS: Server = Server {
    name: "redis",
    serve: "exec redis-server --bind 127.0.0.1 --port $0 --save '' --pidfile $PWD/pid",
    greeting: "PING\r\n",
    load: "n=$(($1 > 1 ? 50000 : 10000)); echo $n
        redis-benchmark -p $0 -c $1 -n $n -r 10000 -t set --csv | tail -n 1 | cut -d'\"' -f4",
    clients: 50,
};

/// With the files that nginx needs.
fn scene() -> Scene {
    let scene = Scene::user();
    scene.write("index.html", "a page\n".repeat(100));
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let site = "server { listen 127.0.0.1:PORT; root .; }";
    scene.write("template", format!("daemon off; pid pid; events {{}} http {{ access_log off; {temporary} {site} }}"));
    scene
}

impl Server {
    /// How many requests it answered, and the microseconds for each.
    fn under_load(&self, scene: &Scene, way: Way, options: &[&str], clients: u32) -> (f64, f64) {
        let port = free_port().to_string();
        let published = format!("{port}:{port}");
        let options = [options, &["--rm", "-p", &published]].concat();
        let mut running = way.command(scene, &options, &["sh", "-ec", self.serve, &port]).any_status().spawn();
        until("the server is up", || answers(&port, self.greeting));
        let report = scene.host_sh(self.load).arg(&port).arg(clients.to_string()).run().stdout;
        let [count, rate] =
            report.split_whitespace().map(|it| it.parse::<f64>().expect("a number")).collect::<Vec<_>>()[..]
        else {
            panic!("the client reported {report:?}");
        };
        if way.is_boxed() {
            running.signal(cordon_testkit::Signal::TERM);
        } else {
            // A tracer would pass no signal on.
            scene.host_sh("kill $(cat pid)").run();
        }
        let ending = running.wait();
        assert!(ending.status != ALARM && !ending.stderr.contains("is not checked"), "{}", ending.stderr);
        (count, 1e6 / rate)
    }

    fn recorded(&self, runs: usize) -> Vec<Figure> {
        let (scene, requests) = (&scene(), Cell::new(0.0));
        let mut figures = compare(scene, self.name, "µs a request", 1.5, runs, &|way| {
            let (start, (count, each)) = (Instant::now(), self.under_load(scene, way, &[], self.clients));
            if way == Way::Recorded {
                requests.set(count);
            }
            (each, start.elapsed().as_secs_f64())
        });
        figures.push(single(
            format!("{}: log", self.name),
            "bytes a request",
            log_bytes(scene) / requests.get(),
            100.0,
        ));
        figures
    }

    fn led(&self, runs: usize) -> Vec<Figure> {
        let scene = &scene();
        let series = against_a_box(runs, &|options| self.under_load(scene, Way::Boxed, options, self.clients).1);
        vec![Figure { name: format!("variants: {}", self.name), unit: "µs a request", series, limit: Some(4.0) }]
    }

    fn guarded(&self, runs: usize) -> Vec<Figure> {
        let scene = &scene();
        let [busy, alone] = [self.clients, 1].map(|clients| {
            let sample = |options: &[&str]| self.under_load(scene, Way::Boxed, options, clients).1;
            alternate(runs, &[("guard", &|| sample(&["--guard"])), ("box", &|| sample(&[]))])
        });
        let added = vec![Series { name: "guard", samples: vec![(alone[0].median() - alone[1].median()) / 1000.0] }];
        vec![
            Figure { name: format!("guard: {}", self.name), unit: "µs a request", series: busy, limit: Some(2.0) },
            Figure {
                name: format!("guard: {}, one client", self.name),
                unit: "ms more",
                series: added,
                limit: Some(0.5),
            },
        ]
    }
}

fn answers(port: &str, greeting: &str) -> bool {
    let ask = |mut server: TcpStream| server.write_all(greeting.as_bytes()).and_then(|()| server.read_exact(&mut [0]));
    TcpStream::connect(format!("127.0.0.1:{port}")).and_then(ask).is_ok()
}

fn idle_redis(_: usize) -> Vec<Figure> {
    let scene = Scene::user();
    let [brief, long] = [2, 22].map(Duration::from_secs).map(|time| {
        let argv = ["timeout", "--preserve-status", &time.as_secs().to_string(), "redis-server", "--save", ""];
        (seconds(Way::Recorded.command(&scene, &["--rm"], &argv)), log_bytes(&scene))
    });
    vec![single("idle redis: log".into(), "GB a day", (long.1 - brief.1) / (long.0 - brief.0) * 86_400.0 / 1e9, 0.2)]
}
