//! What a box cannot reach. Each test sets up its own target, and runs for an ordinary user, for that user with
//! `--root`, and for root.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use cordon_testkit::{Cmd, Scene};

use crate::{PYTHON, Sleeper, compile};

struct Guest {
    scene: Scene,
    flags: &'static [&'static str],
}

impl Guest {
    fn all() -> impl Iterator<Item = Self> {
        let as_root = std::iter::once_with(|| Self { scene: Scene::user(), flags: &["--root"] });
        Scene::everyone().map(|scene| Self { scene, flags: &[] }).chain(as_root)
    }

    fn sh(&self, script: &str) -> Cmd {
        self.scene.sh_with("b", self.flags, script)
    }

    /// Runs `script` on the host, where `$BOX` is the prefix that boxes a command.
    fn host_sh(&self, script: &str) -> Cmd {
        let prefix = format!("{} run --box b {} --", self.scene.binary.display(), self.flags.join(" "));
        self.scene.host_sh(script).env("BOX", prefix)
    }
}

#[test]
fn host_processes_cannot_be_seen_or_signalled() {
    for guest in Guest::all() {
        let sleeper = Sleeper::new();
        let mut outsider = guest.scene.host_sh(&format!("exec {sleeper}")).spawn();
        sleeper.until_running();
        let seen = guest.sh(&format!("kill {} && exit 1; exec ps -eo comm=", outsider.id())).run();
        assert_eq!(seen.stdout, "cordon-init\ncordon-leader\nps\n");
        assert!(outsider.is_running());
    }
}

#[test]
fn cordons_own_processes_in_the_box_give_nothing_away() {
    for guest in Guest::all() {
        let script = "for pid in 1 $PPID; do for part in mem environ exe fd/3 root/etc/passwd; do
                          if head -c1 /proc/$pid/$part >/dev/null 2>&1; then echo $pid/$part; fi
                      done; done; kill -KILL 1; kill -TERM 1 $PPID; echo alive";
        assert_eq!(guest.sh(script).run().stdout, "alive\n");
    }
}

#[test]
fn the_hosts_cordon_cannot_be_reached_through_proc() {
    for guest in Guest::all() {
        guest.scene.host_sh("echo '#!/proc/self/exe --version' >script; chmod +x script").run();
        guest.host_sh("$BOX ./script").status(126).run();
        guest.host_sh("$BOX /proc/self/exe --version").status(126).run();
    }
}

#[test]
fn host_sockets_and_pipes_are_dead() {
    for guest in Guest::all() {
        let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let name = guest.scene.top.display().to_string();
        let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let _named = UnixListener::bind(guest.scene.path("socket")).unwrap();
        guest.scene.own("socket");
        guest.scene.host("mkfifo").arg("pipe").run();
        let _reader = std::fs::File::options().read(true).write(true).open(guest.scene.path("pipe")).unwrap();
        let probe = format!(
            "import os, socket
targets = [(socket.AF_INET, ('127.0.0.1', {})), (socket.AF_UNIX, '\\0{name}'), (socket.AF_UNIX, 'socket')]
print(*[socket.socket(family).connect_ex(address) == 0 for family, address in targets], end=' ')
try: print(os.open('pipe', os.O_WRONLY | os.O_NONBLOCK) > 0)
except OSError: print(False)",
            tcp.local_addr().unwrap().port()
        );
        guest.scene.write("probe.py", probe);
        let both = guest.host_sh(&format!("{PYTHON} probe.py; $BOX {PYTHON} probe.py")).run();
        assert_eq!(both.stdout, "True True True True\nFalse False False False\n");
        assert_eq!(guest.sh("ls /sys/class/net | grep -x -e lo -e 'e.*'").run().stdout, "lo\n");
    }
}

#[test]
fn host_ipc_objects_and_shared_memory_are_out_of_sight() {
    for guest in Guest::all() {
        let script = "id=$(ipcmk -Q | tr -dc 0-9); file=$(mktemp /dev/shm/cordon-test-XXXXXX); trap 'ipcrm -q $id; rm $file' EXIT
                      $BOX sh -c 'tail -n+2 /proc/sysvipc/msg; ls /dev/shm /dev/mqueue | grep -v -e : -e ^$; ipcmk -Q >/dev/null'";
        assert_eq!(guest.host_sh(script).run().stdout, "");
    }
}

#[test]
fn the_callers_keyring_is_out_of_reach() {
    // In a session keyring of its own, which goes when it does.
    let keeper = "import ctypes, subprocess, sys
call = ctypes.CDLL(None).syscall
assert call(250, 1, None) > 0
key = call(248, b'user', b'cordon-test', b'sesame', 6, -3)
probe = f'import ctypes; print(ctypes.CDLL(None).syscall(250, 11, {key}, None, 0), \"cordon-test\" in open(\"/proc/keys\").read())'
for prefix in [], sys.argv[1:]: subprocess.run([*prefix, sys.executable, '-c', probe], check=True)";
    for guest in Guest::all() {
        guest.scene.write("keeper.py", keeper);
        assert_eq!(guest.host_sh(&format!("{PYTHON} keeper.py $BOX")).run().stdout, "6 True\n-1 False\n");
    }
}

#[test]
fn only_harmless_devices_exist() {
    for guest in Guest::all() {
        let listed = guest
            .sh("touch /dev/null; find /dev | xargs stat -c '%A %n' | grep ^[bc] | cut -d' ' -f2 | sort | xargs")
            .run();
        assert_eq!(listed.stdout, "/dev/full /dev/null /dev/pts/ptmx /dev/random /dev/tty /dev/urandom /dev/zero\n");
        if guest.scene.is_root() {
            guest
                .host_sh("mknod zero c 1 5; head -c1 zero; $BOX head -c1 zero")
                .status(1)
                .run()
                .says("Permission denied");
        }
    }
}

#[test]
fn calls_that_reach_the_host_are_refused_on_both_architectures() {
    for guest in Guest::all() {
        for architecture in ["-m64", "-m32"] {
            compile(&guest.scene, "refused", &[architecture]);
            assert_eq!(guest.sh("./refused").run().stdout, "", "{architecture}");
        }
    }
}

#[test]
fn calls_that_real_programs_need_are_allowed() {
    for guest in Guest::all() {
        compile(&guest.scene, "allowed", &["-pthread"]);
        guest.sh("./allowed").run();
    }
}

#[test]
fn root_keeps_only_the_capabilities_that_stay_in_the_box() {
    for guest in Guest::all() {
        let kept =
            if guest.scene.is_root() || !guest.flags.is_empty() { "000000008004a5fb" } else { "0000000000000000" };
        let status =
            guest.sh("grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2 | xargs").run();
        assert_eq!(status.stdout, format!("{kept} {kept} 1 2\n"));
    }
}

#[test]
fn nothing_of_the_kernels_in_proc_or_sys_is_writable() {
    for guest in Guest::all() {
        let script = "find /sys /proc -path '/proc/[0-9]*' -prune -o -type f -writable ! -samefile /dev/null -print 2>/dev/null | head
                      cat /proc/kcore /proc/kmsg /proc/keys 2>/dev/null | head -c1
                      find /sys -name 'resource[0-9]*' -readable -o -path '/sys/firmware/*' -type f -perm 400 -readable 2>/dev/null || true";
        assert_eq!(guest.sh(script).run().stdout, "");
    }
}

#[test]
fn no_descriptor_is_inherited_and_no_host_file_is_a_stream() {
    for guest in Guest::all() {
        guest.scene.write("input", "host\n");
        let listed = guest.host_sh("$BOX sh -c 'ls /proc/$$/fd' 3<. 9>>input").run();
        assert_eq!(listed.stdout, "0\n1\n2\n");
        guest
            .host_sh("$BOX sh -c 'echo box >/proc/self/fd/0; chmod 0 /proc/self/fd/1' <input >>input")
            .any_status()
            .run();
        assert_eq!(guest.scene.host("cat").arg("input").run().stdout, "host\n");
        assert_eq!(guest.scene.host("stat").args(["-c", "%a", "input"]).run().stdout, "644\n");
    }
}

#[test]
fn credentials_and_cordons_state_are_hidden_unless_exposed() {
    for guest in Guest::all() {
        let script = "cd; mkdir -p dotfiles/aws .ssh; ln -s dotfiles/aws .aws; for f in .ssh/id .aws/key .netrc; do echo sesame >$f; done";
        guest.scene.host_sh(script).run();
        guest.scene.sh("other", "echo sesame >note").run();
        let search = format!("grep -rls sesame {} --exclude=cordon || true", guest.scene.top.display());
        assert_eq!(guest.sh(&format!("test -d ~/.ssh -a -f ~/.netrc; {search}")).run().stdout, "");
        let exposed =
            guest.scene.sh_with("b", &["--expose=~/.ssh", "--expose", guest.scene.state.to_str().unwrap()], &search);
        assert_eq!(exposed.run().stdout, format!("{}/.ssh/id\n", guest.scene.home.display()));
    }
}

#[test]
fn a_hidden_path_stays_hidden_when_unmounted_removed_or_moved() {
    for guest in Guest::all() {
        guest.scene.write("project/secret/key", "sesame");
        guest.scene.write("project/token", "sesame");
        guest.scene.write("other/secret/key", "sesame");
        guest
            .scene
            .cordon(["create", "b", "--hide", "project/secret", "--hide", "project/token", "--hide", "other/secret"])
            .run();
        let search = "grep -rs sesame . || true";
        let attempts = "umount -l project/secret || true; mv project moved; rm -r other/secret; mkdir other/secret";
        assert_eq!(guest.sh(&format!("{attempts}; {search}")).run().stdout, "");
        assert_eq!(
            guest.sh(&format!("{search}; mv moved project; echo mine >project/secret/key; {search}")).run().stdout,
            ""
        );
        assert_eq!(guest.scene.read("project/secret/key"), "sesame");
    }
}

#[test]
fn credentials_that_appear_while_the_box_runs_are_hidden_too() {
    let scene = Scene::user();
    scene.cordon(["create", "b"]).run();
    scene.cordon(["start", "b"]).run();
    scene.write(scene.home.join(".aws/credentials"), "sesame");
    scene.write(scene.home.join(".config/gh/hosts.yml"), "sesame");
    assert_eq!(scene.sh("b", "cat ~/.aws/credentials ~/.config/gh/hosts.yml").status(1).run().stdout, "");
}

#[test]
fn a_link_planted_in_one_run_does_not_steer_the_next() {
    for guest in Guest::all() {
        let victim = guest.scene.mkdir("victim");
        guest.sh(&format!("rm -rf ~; ln -s {} ~", victim.display())).run();
        guest.scene.write(guest.scene.home.join(".ssh/id"), "sesame");
        guest.sh("test ! -e ~/.ssh; echo x >~/f").run();
        assert_eq!(std::fs::read_dir(victim).unwrap().count(), 0);
    }
}
