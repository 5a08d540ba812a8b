//! What Windows programs share within a box, and never across boxes.

use std::io::read_to_string;
use std::net::{Ipv4Addr, TcpStream};

use cordon_testkit::{free_port, until};

use crate::Wine;

#[test]
fn objects_windows_the_clipboard_and_ports_belong_to_one_box() {
    let wine = Wine::user();
    wine.build("neighbour");
    let run = |name| wine.cordon(["run", "--display", "--box", name]);
    let logs = |name| wine.cordon(["logs", name]).run().stdout;
    let ports = ["a", "b"].map(|name| {
        let port = free_port();
        run(name).args(["-d", "-p", &format!("{port}:80"), "--", "./neighbour.exe", "offer", name]).run();
        until("it is ready", || logs(name).contains("ready"));
        (name, port)
    });
    run("a").args(["./neighbour.exe", "offer", "again"]).status(9).run().shows("already running");

    let probe = |name| run(name).args(["./neighbour.exe", "probe"]).run().stdout;
    assert_eq!(probe("c"), "");
    for (name, port) in ports {
        assert!(!logs(name).contains("message"));
        assert_eq!(probe(name), format!("mutex, pipe, section, window {name}, clipboard {name}, "));
        until("the message is logged", || logs(name).contains("got a message"));
        assert_eq!(read_to_string(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap()).unwrap(), name);
    }
    assert_eq!(wine.on_host("wine neighbour.exe probe"), "");
}

#[test]
fn a_service_starts_in_its_own_box_alone() {
    let wine = Wine::user();
    wine.build("neighbour");
    wine.sh("a", "wine neighbour.exe install").run();
    assert_eq!(wine.listed("a")[r"HKLM\System\CurrentControlSet\Services\neighbour\ImagePath"], "added risky");
    wine.sh("a", "wine cmd /c exit; until [ -e ~/.wine/drive_c/served.txt ]; do sleep 0.1; done").run();

    let is_absent = "if wine net start neighbour; then exit 1; fi; test ! -e ~/.wine/drive_c/served.txt";
    wine.sh("b", is_absent).run();
    wine.on_host(is_absent);
}
