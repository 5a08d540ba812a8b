//! Launchers: small scripts that stand in for a program and run it in a box.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cordon_base::{Diagnostic, escape};
use cordon_changes::is_marked;
use cordon_store::{BoxName, BoxOptions, GuardRules};

use crate::boxes::as_flags;

const HEADER: &[u8] = b"#!/bin/sh\n# A cordon launcher. `cordon wrap --remove` takes it away.\n";

/// Exists only inside a box, and on the host only root could make it.
const SIGN_OF_A_BOX: &str = "/run/cordon/box";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    marked_only: bool,
    /// An option for `cordon run`
    #[arg(long, allow_hyphen_values = true)]
    with: Vec<OsString>,
    program: PathBuf,
    /// The program's arguments, from its name on
    #[arg(last = true, required = true)]
    argv: Vec<OsString>,
}

/// The part of a launcher that is the same for any program.
pub struct Launcher {
    command: Vec<OsString>,
}

impl Launcher {
    /// Without a `name`, each launch gets a box of its own.
    pub fn new(options: &BoxOptions, name: Option<&BoxName>, marked_only: bool) -> Result<Self> {
        if options.guard != GuardRules::default() {
            crate::failure::say("the policy's [guard] table is left out: a launcher runs its program unguarded");
        }
        let mut command = vec![own_path()?.into(), "launch".into()];
        command.extend(marked_only.then(|| "--marked-only".into()));
        let flags = name.map(|name| format!("--box={name}").into()).into_iter().chain(as_flags(options));
        command.extend(flags.map(|flag| OsString::from_iter(["--with=".into(), flag])));
        Ok(Self { command })
    }

    /// A script that runs `program` and tells it that its name is `alias`.
    pub fn script(&self, program: &Path, alias: &Path) -> Vec<u8> {
        let words =
            self.command.iter().map(|word| &**word).chain([program.as_os_str(), "--".as_ref(), alias.as_os_str()]);
        let mut script = [HEADER, b"exec"].concat();
        for word in words {
            // Not `shell_word`, whose escapes a plain `sh` does not read.
            let between_quotes: Vec<&[u8]> = word.as_bytes().split(|&byte| byte == b'\'').collect();
            script.extend([b" '", &*between_quotes.join(&br"'\''"[..]), b"'"].concat());
        }
        script.extend(b" \"$@\"\n");
        script
    }
}

pub fn is_launcher(path: &Path) -> bool {
    let mut start = [0; HEADER.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == HEADER
}

pub fn own_path() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find cordon's own program")
}

/// Becomes the program, in a box unless this is one already or there is no need.
pub fn execute(args: &Args) -> Result<Infallible> {
    let (alias, arguments) = args.argv.split_first().context("a launcher needs a program's name")?;
    let opens_marked_file =
        || is_marked("/dev/stdin".as_ref()) || arguments.iter().flat_map(|it| files_in(it)).any(|it| is_marked(&it));
    let (program, error) = if Path::new(SIGN_OF_A_BOX).exists() || args.marked_only && !opens_marked_file() {
        (args.program.clone(), Command::new(&args.program).arg0(alias).args(arguments).exec())
    } else {
        let cordon = own_path()?;
        let inside = [cordon.as_os_str(), "launch".as_ref(), args.program.as_os_str(), "--".as_ref()];
        let error = Command::new(&cordon).arg("run").args(&args.with).arg("--").args(inside).args(&args.argv).exec();
        (cordon, error)
    };
    let kind = if error.kind() == ErrorKind::NotFound {
        cordon_base::ErrorKind::CommandNotFound
    } else {
        cordon_base::ErrorKind::CommandNotExecutable
    };
    let remedy = format_args!("if it is gone, remove its launcher with `cordon wrap --remove {}`", escape(alias));
    Err(Diagnostic::new(format_args!("cannot run {}: {error}", escape(&program)), remedy).of_kind(kind).into())
}

/// The files that an argument may name: as a path, as the value of an option, or as a `file:` URL.
fn files_in(argument: &OsStr) -> Vec<PathBuf> {
    let whole = argument.as_bytes();
    let value = whole.splitn(2, |&byte| byte == b'=').nth(1);
    let attached = whole.strip_prefix(b"-").and_then(|rest| rest.get(1..)).or(whole.strip_prefix(b"@"));
    let from_url = |text: &[u8]| {
        let url = text.strip_prefix(b"file://localhost").or(text.strip_prefix(b"file:"))?;
        let path = url.split(|byte| b"?#".contains(byte)).next()?;
        Some(percent_encoding::percent_decode(path).collect::<Vec<u8>>())
    };
    let texts = [Some(whole), value, attached].into_iter().flatten();
    texts.map(|text| OsString::from_vec(from_url(text).unwrap_or(text.to_vec())).into()).collect()
}
