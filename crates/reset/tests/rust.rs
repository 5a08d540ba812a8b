//! What only the Rust interface has. `tests/reset/` tries the rest, through C.

use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use cordon_reset::{Cell, Error, Generation, Watch, atomic, atomic_within};

#[test]
fn sections_cells_and_watches_follow_the_page() {
    // The page is named by the environment, which a process cannot safely change for itself.
    let Some(path) = std::env::var_os("CORDON_RESET_PAGE") else {
        let path = format!("{}/page-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        std::fs::write(&path, [&b"VCLK"[..], &[0; 21], &[1], &[0; 4070]].concat()).unwrap();
        let status = Command::new(std::env::current_exe().unwrap()).env("CORDON_RESET_PAGE", &path).status();
        std::fs::remove_file(path).unwrap();
        return assert!(status.unwrap().success());
    };
    let page = std::fs::File::options().write(true).open(&path).unwrap();
    let reset = |to: u8| page.write_all_at(&[to], 104).unwrap();
    assert_eq!(cordon_reset::source().unwrap(), path);

    let (mut list, mut runs) = (vec![0], 0);
    let mut append = |list: &mut Vec<u8>| {
        runs += 1;
        list.push(runs);
        reset(runs.min(4));
    };
    assert!(matches!(atomic_within(2, &mut list, &mut append), Err(Error::TooManyResets)));
    atomic(&mut list, append).unwrap();
    assert_eq!(list, [0, 5]);

    let cell = Cell::new(|seed: &_| *seed);
    let value = || cell.with(|value| *value).unwrap();
    let first = value();
    assert_eq!(value(), first);
    assert!(catch_unwind(AssertUnwindSafe(|| cell.with(|_| panic!("half way")))).is_err());
    let second = value();
    assert!(second != first && value() == second);

    let mut watch = Watch::new().unwrap();
    reset(9);
    assert_eq!(watch.wait().unwrap(), Generation(9));
    assert_ne!(value(), second);
}
