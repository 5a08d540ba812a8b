//! A server with a heap overflow, under the guard.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::stage::{Stage, went_wrong};

const SOURCE: &str = include_str!("greeter.c");
const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/greeter"));

pub fn show(stage: &Stage) -> Result<()> {
    let (mut out, program) = (io::stdout(), stage.path("greeter"));
    let written = std::fs::write(&program, PROGRAM);
    written
        .and_then(|()| std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)))
        .context("cannot write the server")?;
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|it| it.local_addr())
        .context("cannot find a free port")?;

    writeln!(out, "\nNext, a server that has room for names of 16 letters, and does not check.")?;
    let port = format!("{}:80", address.port());
    let run = ["run", "--box", "web", "--guard", "--record", "--detach", "-p", &port, "--", "./greeter"];
    stage.show("Run it under the guard, and record it.", &run)?;

    let patiently = |_| ask(address, "Ada").inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).ok();
    let reply = (0..500).find_map(patiently).ok_or_else(went_wrong)?;
    writeln!(out, "\n# A good request gets its reply.\n> Ada\n< {reply}")?;
    let name = "Augusta Ada King, Countess of Lovelace";
    ensure!(ask(address, name).is_err(), went_wrong());
    writeln!(out, "\n# A bad one does not.\n> {name}\n(the connection was reset)")?;

    stage.cordon(&["stop", "web"])?.output().context("cannot run cordon")?;
    stage.show("See why.", &["report", "web"])?;
    let report = stage.cordon(&["report", "web", "--json"])?.output().context("cannot run cordon")?;
    let report: serde_json::Value = serde_json::from_slice(&report.stdout).map_err(|_| went_wrong())?;
    let number = report["alarms"][0]["culprit"]["stack"][0]["line"].as_u64().ok_or_else(went_wrong)?;
    let line = SOURCE.lines().nth((number as usize).wrapping_sub(1)).ok_or_else(went_wrong)?;
    Ok(writeln!(out, "\nThe reply never left the box, and line {number} of greeter.c is guilty:\n    {}", line.trim())?)
}

fn ask(address: SocketAddr, name: &str) -> io::Result<String> {
    let (mut server, mut reply) = (TcpStream::connect(address)?, String::new());
    server.write_all(name.as_bytes()).and_then(|()| server.read_to_string(&mut reply)).map(|_| reply)
}
