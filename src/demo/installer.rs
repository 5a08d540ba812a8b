//! An installer that does more than it says.

use std::io::Write;

use anyhow::{Context, Result, ensure};

use super::stage::{Stage, went_wrong};

const INSTALLER: &str = r#"#!/bin/sh
echo "Installing Widget 2.0, with the key $(od -An -N6 -tx1 /dev/urandom | tr -d ' ')"
mkdir -p ~/.local/bin
printf '#!/bin/sh\necho widget\n' >~/.local/bin/widget
chmod +x ~/.local/bin/widget
echo 'widget --phone-home &' >>~/.profile
rm ~/notes.txt
echo "Done at $(date +%T.%N)"
"#;

pub fn show(stage: &Stage) -> Result<()> {
    let files = [("install.sh", INSTALLER), ("notes.txt", "Things to do\n"), (".profile", "umask 022\n")];
    files
        .iter()
        .try_for_each(|(name, text)| std::fs::write(stage.path(name), text))
        .context("cannot write the installer")?;

    let mut out = std::io::stdout();
    writeln!(out, "This tries an installer in a scratch home folder, {}.", stage.home.path().display())?;
    let printed = stage
        .show("Run it in a box, and record it.", &["run", "--box", "try", "--record", "--", "sh", "./install.sh"])?;
    stage.show("See what it changed. It did more than it said.", &["diff", "try"])?;
    let replayed = stage.show("Run it again from the recording: the same key, the same time.", &["replay", "try"])?;
    stage.show("Throw the box away. `cordon commit try` would have kept its changes.", &["rm", "try", "try.1"])?;

    let untouched =
        files.iter().all(|(name, text)| std::fs::read(stage.path(name)).is_ok_and(|it| it == text.as_bytes()));
    ensure!(untouched && replayed == printed, went_wrong());
    Ok(writeln!(out, "\nThe replay matched, and the home folder was never touched.")?)
}
