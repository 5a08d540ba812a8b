//! Reviewing and committing the registry.

use cordon_testkit::{OWN_ERROR, Scene, until};

use crate::Wine;

/// A script that has Wine import `lines`, where `/` stands for a backslash.
fn import(lines: &str) -> String {
    let lines = lines.replace('/', "\\").replace("HKCU", "HKEY_CURRENT_USER").replace("HKLM", "HKEY_LOCAL_MACHINE");
    format!("f=$(mktemp); cat >$f <<'END'\nREGEDIT4\n{lines}\nEND\nwine reg import Z:$f; rm $f\n")
}

/// The same for text values of `HKCU\T`, as in `a=1 b=2`.
fn set(values: &str) -> String {
    let lines = values.split(' ').map(|pair| format!("\n\"{}\"", pair.replace('=', "\"=\"")));
    import(&format!("[HKCU/T]{}", String::from_iter(lines)))
}

/// What `set` would be given for the values that `HKCU\T` has.
const GET: &str = r#"wine reg query 'HKCU\T' | tr -d '\r' | awk '/REG_SZ/ { printf "%s=%s ", $1, $3 }'"#;

#[test]
fn values_are_committed_one_by_one_and_conflict_one_by_one() {
    for wine in Scene::everyone().map(Wine::new) {
        wine.on_host(&set("both=0 box=0 host=0 later=0"));
        let before = wine.read(wine.home.join(".wine/user.reg"));
        wine.sh("b", &set("both=box box=box later=box new=box")).run().says("4 changes");
        assert_eq!(wine.read(wine.home.join(".wine/user.reg")), before);
        wine.on_host(&set("both=host host=host"));
        wine.cordon(["clone", "b", "c"]).run();
        let (both, later, new) =
            ((r"HKCU\T\both", "modified conflict"), (r"HKCU\T\later", "modified"), (r"HKCU\T\new", "added"));
        wine.assert_listed("c", &[both, (r"HKCU\T\box", "modified"), later, new]);
        wine.cordon(["diff", "c"]).run().shows(r#"~ HKCU\T\box  ("box", was "0")"#);

        wine.cordon(["commit", "c"]).status(OWN_ERROR).run().says(r"HKCU\T\both changed on the host");
        wine.cordon(["commit", "c", r"HKCU\T\host"]).status(OWN_ERROR).run().says("no change at");
        wine.cordon(["commit", "c", r"hkey_current_user\t\BOX"]).run().says("keeps 3 others");
        wine.cordon(["commit", "c", "--interactive"]).stdin("n\nd\ny\nn\n").run().says(r#""later"="box""#);
        // What has been committed is the host's to change again.
        assert_eq!(wine.on_host(&format!("{GET}\n{}", set("box=host"))), "both=host box=box host=host later=box ");
        wine.assert_listed("c", &[both, new]);

        wine.cordon(["commit", "c", "--force"]).arg(wine.home.join(".wine")).run();
        assert_eq!(wine.sh("c", GET).run().says("no changes").stdout, "both=box box=host host=host later=box new=box ");
    }
}

#[test]
fn what_the_host_changes_during_a_run_is_not_undone() {
    let wine = Wine::user();
    let running = wine.sh("b", &format!("{}echo ready; sleep 1000", set("box=box"))).any_status().spawn();
    until("the box has set its value", || running.stdout().contains("ready"));
    wine.on_host(&import("[HKCU/Host]\n@=\"host\""));
    wine.cordon(["stop", "b"]).run();
    wine.assert_listed("b", &[(r"HKCU\T\", "added"), (r"HKCU\T\box", "added")]);
    wine.cordon(["commit", "b"]).run();
    assert!(wine.on_host(&format!("wine reg query 'HKCU\\Host'; {GET}")).ends_with("box=box "));
}

#[test]
fn every_kind_of_value_survives_a_commit_and_a_patch() {
    let wine = Wine::user();
    wine.build("values");
    wine.on_host("wine values.exe old");
    wine.host_sh("cp -a ~/.wine ~/other").run();
    let in_box = wine.sh("b", "wine values.exe new; wine values.exe").run().stdout;
    assert!(in_box.lines().count() > 25);
    assert!(
        !wine.cordon(["diff", "b", "--all"]).run().shows(r"HKCU\Odd\[Größe] 設定\名前é1😀").stdout.contains('\x1b')
    );

    wine.write("changes.reg", wine.cordon(["diff", "b", "--patch"]).run().bytes);
    assert_eq!(wine.on_host("export WINEPREFIX=~/other; wine regedit /S changes.reg; wine values.exe"), in_box);
    wine.cordon(["commit", "b"]).run();
    assert_eq!(wine.on_host("wine values.exe"), in_box);
}

#[test]
fn what_would_start_by_itself_is_risky() {
    let wine = Wine::user();
    let keys = [
        "HKCU/Software/Microsoft/Windows/CurrentVersion/Run",
        "HKLM/Software/Microsoft/Windows/CurrentVersion/RunOnce",
        "HKLM/System/CurrentControlSet/Services/Spooler",
        "HKLM/Software/Microsoft/Windows NT/CurrentVersion/Winlogon",
        "HKLM/Software/Classes/.txt",
        "HKLM/Software/Classes/txtfile/shell/open/command",
    ];
    let startup = "~/.wine/drive_c/ProgramData/Microsoft/Windows/Start Menu/Programs/StartUp/x.bat";
    let script = import(&keys.map(|key| format!("[{key}]\n\"x\"=\"x\"\n")).concat());
    wine.sh("b", &format!("{script}echo >{}", startup.replace(' ', "\\ "))).run();
    let paths = keys.map(|key| format!("{key}/x").replace('/', "\\"));
    let expected = paths.iter().map(String::as_str).chain([startup]).map(|path| (path, "added risky"));
    wine.assert_listed("b", &Vec::from_iter(expected));
    wine.cordon(["commit", "b", r"HKCR\.txt"]).status(OWN_ERROR).run().says("file association");
}

#[test]
fn a_commit_waits_for_the_hosts_wine_or_is_refused() {
    let wine = Wine::user();
    wine.sh("b", &format!("{}echo >file", set("box=box"))).run();
    wine.host_sh(&format!("exec >/dev/null 2>&1; wineserver -p; {}", import("[HKCU/Host]"))).run();
    wine.cordon(["commit", "b"]).status(OWN_ERROR).run().says("wineserver -k");
    wine.cordon(["commit", "b", "file"]).run();

    let commit = wine.cordon(["commit", "b"]).spawn();
    until("the commit waits", || commit.stderr().contains("waiting for Wine"));
    wine.on_host("wineserver -k");
    commit.wait();
    assert!(wine.on_host(&format!("wine reg query 'HKCU\\Host'; {GET}")).ends_with("box=box "));
}

#[test]
fn a_registry_that_cannot_be_compared_is_a_risky_file() {
    let wine = Wine::user();
    wine.sh("b", "cd ~/.wine; cp user.reg ../user.reg; echo junk >>user.reg; ln -sf user.reg system.reg").run();
    wine.sh("b", "echo junk >~/system.reg").run();
    let risky = [
        ("~/.wine/system.reg", "modified risky"),
        ("~/.wine/user.reg", "modified risky"),
        ("~/user.reg", "added risky"),
    ];
    wine.assert_listed("b", &[&risky[..], &[("~/system.reg", "added")]].concat());
    wine.cordon(["diff", "b", "--patch"]).run().shows("is neither a key nor a value").shows("+junk");
}
