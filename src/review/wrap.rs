//! `cordon wrap`.

use std::env;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_base::{Diagnostic, escape};
use cordon_changes::{confined_path, resolve};
use cordon_store::BoxName;
use rustix::fs::{Access, access};

use super::launcher::{Launcher, is_launcher, own_path};
use crate::boxes::BoxFlags;
use crate::failure::say;

/// Where a package manager's programs live, which are never moved.
const SYSTEM_DIRECTORIES: [&str; 7] = ["/usr", "/bin", "/sbin", "/etc", "/opt", "/snap", "/nix"];

#[derive(clap::Args)]
pub struct Args {
    /// A program's name or path
    program: PathBuf,
    /// Box it only when it is given a file that was committed from a box
    #[arg(long)]
    marked_only: bool,
    /// Take the launcher away again, also one made by `commit --confined`
    #[arg(long, conflicts_with_all = ["marked_only", "name"])]
    remove: bool,
    /// Always use this box, so that the program keeps its state [default: a new box each time]
    #[arg(long = "box")]
    name: Option<BoxName>,
    #[command(flatten)]
    flags: BoxFlags,
}

/// Where a launcher goes, and where the program is once it is there.
struct Wrapping {
    launcher: PathBuf,
    program: PathBuf,
}

pub fn execute(args: Args) -> Result<()> {
    if args.remove {
        return remove(&args.program);
    }
    let options = args.flags.compile_for_later()?;
    cordon_runtime::kind_of(&options).check_options(&options)?;
    let options = cordon_runtime::without_credentials(options);
    let script = Launcher::new(&options, args.name.as_ref(), args.marked_only)?;
    let original = find(&args.program)?;
    let Wrapping { launcher, program } = Wrapping::of(&original)?;
    let moves = launcher == original && !is_launcher(&original);
    let taken =
        if launcher == original { moves.then_some(&program) } else { Some(&launcher).filter(|it| !is_launcher(it)) };
    if let Some(taken) = taken.filter(|path| path.symlink_metadata().is_ok()) {
        return Err(Diagnostic::new(format_args!("{} is in the way", escape(taken)), "move it, and try again").into());
    }

    let install = || {
        let directory = launcher.parent().unwrap_or(&launcher);
        fs::create_dir_all(directory)?;
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        draft.write_all(&script.script(&program, &original))?;
        draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
        if moves {
            fs::rename(&original, &program)?;
        }
        draft.persist(&launcher).map(drop).map_err(std::io::Error::from)
    };
    install().with_context(|| format!("cannot write {}", escape(&launcher)))?;

    let when = if args.marked_only { " when it is given a marked file" } else { "" };
    say(format_args!("{} now runs {} in a box{when}", escape(&launcher), escape(&program)));
    if launcher != original && on_path(&launcher).next().as_ref() != Some(&launcher) {
        say(format_args!(
            "its name does not lead to the launcher yet\nput {} first on PATH",
            escape(&shim_directory()?)
        ));
    }
    Ok(writeln!(std::io::stdout(), "{}", escape(&launcher))?)
}

impl Wrapping {
    /// A program of the user's own gives its place to the launcher. Any other gets one ahead of it on `PATH`.
    fn of(original: &Path) -> Result<Self> {
        let (directory, name) = original.parent().zip(original.file_name()).context("a program is not a folder")?;
        let is_own = !SYSTEM_DIRECTORIES.iter().any(|system| directory.starts_with(system))
            && access(directory, Access::WRITE_OK).is_ok();
        Ok(if is_own || is_launcher(original) {
            Self { launcher: original.to_owned(), program: confined_path(original) }
        } else {
            Self { launcher: shim_directory()?.join(name), program: original.to_owned() }
        })
    }
}

fn remove(typed: &Path) -> Result<()> {
    let shim = shim_directory().ok().zip(typed.file_name()).map(|(directory, name)| directory.join(name));
    let Some(launcher) = candidates(typed).into_iter().chain(shim).find(|path| is_launcher(path)) else {
        return Err(Diagnostic::new(format_args!("{} has no launcher", escape(typed)), "nothing was changed").into());
    };
    let program = confined_path(&launcher);
    let removed =
        if program.symlink_metadata().is_ok() { fs::rename(&program, &launcher) } else { fs::remove_file(&launcher) };
    removed.with_context(|| format!("cannot remove {}", escape(&launcher)))?;
    say(format_args!("removed the launcher {}", escape(&launcher)));
    Ok(())
}

/// The program that `typed` names, looking past a launcher that only stands ahead of it on `PATH`.
fn find(typed: &Path) -> Result<PathBuf> {
    let is_shim = |path: &PathBuf| is_launcher(path) && confined_path(path).symlink_metadata().is_err();
    let Some(program) = candidates(typed).into_iter().find(|path| !is_shim(path)) else {
        let remedy = "give the name of a program on PATH, or the path of an executable file";
        return Err(Diagnostic::new(format_args!("there is no program {}", escape(typed)), remedy).into());
    };
    if resolve(&program) == own_path()? {
        return Err(Diagnostic::new("cordon cannot run in a box", "wrap the program that you would have it run").into());
    }
    Ok(program)
}

fn candidates(typed: &Path) -> Vec<PathBuf> {
    match typed.parent() {
        Some(directory) if directory != Path::new("") => Vec::from_iter(program_in(directory, typed)),
        _ => on_path(typed).collect(),
    }
}

fn on_path(program: &Path) -> impl Iterator<Item = PathBuf> {
    let directories: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    directories.into_iter().filter_map(|directory| program_in(&directory, program))
}

fn program_in(directory: &Path, program: &Path) -> Option<PathBuf> {
    let path = directory.canonicalize().ok()?.join(program.file_name()?);
    (path.is_file() && access(&path, Access::EXEC_OK).is_ok()).then_some(path)
}

fn shim_directory() -> Result<PathBuf> {
    Ok(resolve(&env::home_dir().context("there is no home directory for the launcher\nset HOME")?.join(".local/bin")))
}
