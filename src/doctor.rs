//! `cordon doctor`: checks each kernel feature and program that cordon uses.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cordon_base::Diagnostic;
use cordon_base::status::OWN_ERROR;
use cordon_confine::OwnerProcess;
use cordon_confine::quota::{Quotas, explain_quotas};
use cordon_runtime::{display, lifecycle, network};
use cordon_store::Home;

use crate::ui::Terminal;

struct Check {
    name: &'static str,
    /// What does not work without it, if cordon is still of use.
    only_for: Option<&'static str>,
    /// Given `--home`, says what it found. An error gives cause and remedy.
    probe: fn(Option<&Path>) -> Result<String>,
}

const CHECKS: &[Check] = &[
    Check { name: "kernel", only_for: None, probe: |_| kernel() },
    Check { name: "namespaces", only_for: None, probe: |_| available(OwnerProcess::check_namespaces()) },
    Check { name: "landlock", only_for: None, probe: |_| available(cordon_confine::check_landlock()) },
    Check { name: "state directory", only_for: None, probe: state_directory },
    Check { name: "boxes", only_for: None, probe: trial_box },
    Check { name: "recording", only_for: Some("--record and replay"), probe: crate::demo::trial_recording },
    Check { name: "dirty pages", only_for: Some("recording large busy programs quickly"), probe: |_| dirty_pages() },
    Check { name: "quotas", only_for: Some("some quotas"), probe: |_| quotas() },
    Check { name: "passt", only_for: Some("--net and --allow"), probe: |_| passt() },
    Check { name: "wine", only_for: Some("Windows programs"), probe: |_| program("wine", "wine") },
    Check { name: "Xvfb", only_for: Some("--display"), probe: |_| Ok(display::find_server()?.display().to_string()) },
    Check { name: "qemu", only_for: Some("machines"), probe: |_| crate::machines::check_qemu() },
    Check { name: "guest tools", only_for: Some("the default guest"), probe: |_| crate::machines::check_builders() },
];

pub fn run(home: Option<&Path>) -> Result<ExitCode> {
    let mut is_usable = true;
    for check in CHECKS {
        let (verdict, text) = match ((check.probe)(home), check.only_for) {
            (Ok(found), _) => ("ok", found),
            (Err(error), Some(purpose)) => {
                ("missing", format!("needed for {purpose}: {}", Diagnostic::from_chain(error.as_ref())))
            }
            (Err(error), None) => {
                is_usable = false;
                ("FAILED", Diagnostic::from_chain(error.as_ref()).to_string())
            }
        };
        let text = text.replace('\n', &format!("\n{:26}", ""));
        writeln!(std::io::stdout(), "{verdict:8}{:18}{text}", check.name)?;
    }
    Ok(if is_usable { ExitCode::SUCCESS } else { ExitCode::from(OWN_ERROR) })
}

fn available(checked: cordon_base::Result<()>) -> Result<String> {
    Ok(checked.map(|()| "available".into())?)
}

/// Where a program is, or how to get it.
fn program(name: &str, package: &str) -> Result<String> {
    Ok(display::find_program(name, package)?.display().to_string())
}

fn passt() -> Result<String> {
    network::check_passt()?;
    Ok("starts and answers".into())
}

fn kernel() -> Result<String> {
    /// The first with all that cordon needs, and the first that it is tested on.
    const OLDEST: [u32; 2] = [5, 19];
    const TESTED: [u32; 2] = [6, 1];
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    ensure!(version[..] >= OLDEST[..], Diagnostic::new(format_args!("Linux {release} is too old"), "use 6.1 or later"));
    Ok(format!("Linux {release}{}", if version[..] < TESTED[..] { "; cordon is tested from 6.1 on" } else { "" }))
}

fn state_directory(home: Option<&Path>) -> Result<String> {
    Ok(Home::open(home)?.path().display().to_string())
}

fn trial_box(home: Option<&Path>) -> Result<String> {
    let notes = lifecycle::try_box(&Home::open(home)?, &Terminal)?;
    Ok([vec!["a trial box started, with overlayfs and seccomp".into()], notes].concat().join("\n"))
}

fn dirty_pages() -> Result<String> {
    let remedy = "use Linux 6.7 or later, with CONFIG_USERFAULTFD";
    cordon_sys::trace::memory::check_marking()
        .map_err(|error| Diagnostic::new(format_args!("userfaultfd: {error}"), remedy))?;
    Ok("tracked by userfaultfd".into())
}

fn quotas() -> Result<String> {
    let all = Quotas { memory: Some(1 << 30), cpus: Some(1.0), nice: None, pids: Some(100), disk: Some(1 << 30) };
    Ok(format!("for example, {}", explain_quotas(&all)?.unwrap_or_default()))
}
