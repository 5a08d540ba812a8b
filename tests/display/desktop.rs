//! A box's window on a desktop.

use cordon_display::Frame;
use cordon_testkit::{ALARM, Background, Cmd, Scene, until, until_some};
use x11rb::protocol::xproto::{ClientMessageEvent, ConnectionExt, EventMask};

use crate::{BLACK, Picture, RED, SMALL, square};

/// Its screen has the size of the box's, so that the box's window covers it.
struct Desktop {
    _server: Background,
    display: String,
    scene: Scene,
}

impl Desktop {
    fn new() -> Self {
        let scene = Scene::user();
        let server = scene.host_sh("exec Xvfb -displayfd 1 -screen 0 320x200x24 -fbdir . -noreset -nocursor").spawn();
        let display = until_some("the desktop is up", || Some(format!(":{}", server.stdout().strip_suffix('\n')?)));
        Self { _server: server, display, scene }
    }

    fn sh(&self, script: &str) -> Cmd {
        self.scene.host_sh(script).env("DISPLAY", &self.display)
    }

    fn run(&self, options: &[&str], script: &str) -> Cmd {
        self.scene.sh_with("b", &[&[SMALL], options].concat(), script).env("DISPLAY", &self.display)
    }

    fn picture(&self) -> Picture {
        let mut png = Vec::new();
        Frame::read(std::fs::File::open(self.scene.path("Xvfb_screen0")).unwrap())
            .unwrap()
            .write_png(&mut png)
            .unwrap();
        Picture::new(&png)
    }

    /// The id of the box's window, if that is shown.
    fn window(&self) -> Option<u32> {
        self.sh("xdotool search --onlyvisible --name '^b - cordon$'").any_status().run().stdout.trim().parse().ok()
    }
}

#[test]
fn the_window_shows_the_screen_hides_while_suspended_and_stops_the_box_when_closed() {
    let desktop = Desktop::new();
    let run = desktop.run(&[], &format!("exec {}", square("red"))).any_status().spawn();
    until("it shows the square", || desktop.picture().square() == RED);
    let screen = Picture::with_square(&desktop.scene, "b", RED);
    until("it is like the screen", || desktop.picture() == screen);

    desktop.scene.cordon(["suspend", "b"]).run();
    until("it is hidden", || desktop.window().is_none() && desktop.picture().square() == BLACK);
    desktop.scene.cordon(["resume", "b"]).run();
    until("it is back", || desktop.picture() == screen);

    let (window, (manager, _)) = (desktop.window().unwrap(), x11rb::connect(Some(&desktop.display)).unwrap());
    let atom = |name: &str| manager.intern_atom(true, name.as_bytes()).unwrap().reply().unwrap().atom;
    let close = ClientMessageEvent::new(32, window, atom("WM_PROTOCOLS"), [atom("WM_DELETE_WINDOW"), 0, 0, 0, 0]);
    manager.send_event(false, window, EventMask::NO_EVENT, close).unwrap().check().unwrap();
    run.wait();
    until("it is gone", || desktop.window().is_none());
}

#[test]
fn keys_keep_their_layout_and_clicks_their_place() {
    let desktop = Desktop::new();
    desktop.sh("setxkbmap de").run();
    let run = desktop.run(&[], "exec stdbuf -oL xev -geometry 200x150+0+0 -bw 0").any_status().spawn();
    until("it shows xev", || desktop.picture().square() != BLACK);
    desktop.sh("xdotool mousemove 120 90 click 3 key z key Udiaeresis key at").run();
    let expected = ["root:(120,90)", "button 3", "(keysym 0x7a, z)", "(keysym 0xdc, Udiaeresis)", "(keysym 0x40, at)"];
    until("all has arrived", || expected.iter().all(|text| run.stdout().contains(text)));
}

#[test]
fn the_desktops_sockets_are_out_of_reach() {
    let desktop = Desktop::new();
    let socket = format!("/tmp/.X11-unix/X{}", &desktop.display[1..]);
    let probe = format!(
        "perl -MIO::Socket::UNIX -e 'print q(file ) if IO::Socket::UNIX->new(shift)' {socket}
        if xwininfo -display {} -name 'b - cordon' >/dev/null 2>&1; then echo window; fi",
        desktop.display
    );
    desktop.run(&["-d"], "sleep 1000").run();
    until("there is a window", || desktop.window().is_some());
    assert_eq!(desktop.sh(&probe).run().stdout, "file window\n");
    assert_eq!(desktop.run(&[], &probe).run().stdout, "");
}

#[test]
fn a_guard_holds_the_screen_as_it_does_other_output() {
    let desktop = Desktop::new();
    let source = r#"
        #include <fcntl.h>
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        int main(void) {
            static char white[200000];
            int screen = open("/run/cordon/display/Xvfb_screen0", O_WRONLY);
            sleep(1);
            memset(malloc(24), 1, 25);
            pwrite(screen, memset(white, 255, sizeof white), sizeof white, 8000);
            pause();
        }"#;
    desktop.sh("gcc -w -fno-builtin -xc - -o paint").stdin(source).run();
    desktop.run(&["--guard", "--epoch=1h", "--on-alarm=freeze"], "exec ./paint").status(ALARM).run();
    assert_eq!(Picture::of(&desktop.scene, &["b"]).square(), [255; 3]);
    assert!(desktop.window().is_some() && desktop.picture().square() == BLACK);
}
