//! Running a Windows program as if it were a command.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// `argv`, after `wine` if it names a Windows program. Few of those come with permission to execute, so none is needed.
pub(super) fn through_wine(argv: &[OsString]) -> Vec<OsString> {
    let wine = argv.first().filter(|program| is_windows_program(program.as_ref())).map(|_| "wine".into());
    wine.into_iter().chain(argv.iter().cloned()).collect()
}

/// Some Linux programs are called `.exe` too. As in a shell, a name with no slash is not looked for in this folder.
pub(super) fn is_windows_program(path: &Path) -> bool {
    let mut magic = [0; 2];
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("exe"))
        && path.components().count() > 1
        && path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"MZ"
}
