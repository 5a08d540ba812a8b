//! The table is whole, and the page in the docs says what it says. `UPDATE_DOCS=1` rewrites the page.

use std::collections::BTreeMap;
use std::fmt::Write;

use cordon_abi::{COMMANDS, ROWS, Refusal, Shape, Support, Traits, row};

#[test]
fn every_call_in_the_kernels_header_has_its_row() {
    let header = std::fs::read_to_string("/usr/include/x86_64-linux-gnu/asm/unistd_64.h").unwrap();
    let calls: Vec<_> = header.lines().filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' ')).collect();
    assert!(calls.len() > 350);
    for (name, number) in calls {
        assert_eq!(row(number.parse().unwrap()).map(|row| row.name), Some(name));
    }
}

#[test]
fn rows_are_in_order_and_commands_are_distinct() {
    assert!(ROWS.is_sorted_by(|one, next| one.number < next.number));
    for (index, command) in COMMANDS.iter().enumerate() {
        assert!(matches!(row(command.call).unwrap().support, Support::ByCommand { .. }), "{}", command.name);
        assert!(
            COMMANDS[..index].iter().all(|it| (it.call, it.code) != (command.call, command.code)),
            "{}",
            command.name
        );
    }
}

#[test]
fn the_docs_are_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/system-calls.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page(), "run this test with UPDATE_DOCS=1");
}

const INTRODUCTION: &str = "\
# System calls under `--record`

Generated from the table in `crates/injected/abi` by `UPDATE_DOCS=1 cargo test -p cordon-abi`.

A call that is not listed fails with ENOSYS, and a command that is not listed with its call's usual error. Each refusal
is named once when the run ends, except the quiet ones: common libraries try those unasked and do without them, or Linux
gives the same answer. The box refuses some calls too, recorded or not: see [the threat model](threat-model.md).
";

fn page() -> String {
    let calls = ROWS.iter().filter_map(|row| match row.support {
        Support::Recorded(shape) => Some((row.name, Ok(shape))),
        Support::Refused(refusal) => Some((row.name, Err(refusal))),
        Support::ByCommand { .. } => None,
    });
    let mut page = format!("{INTRODUCTION}\n## Calls\n\n{}", table(calls));
    for row in ROWS.iter().filter(|row| matches!(row.support, Support::ByCommand { .. })) {
        let commands = COMMANDS.iter().filter(|it| it.call == row.number).map(|it| (it.name, it.support));
        write!(page, "\n## {}\n\n{}", row.name, table(commands)).unwrap();
    }
    page
}

fn table<'a>(entries: impl Iterator<Item = (&'a str, Result<Shape, Refusal>)>) -> String {
    let mut groups = BTreeMap::<String, Vec<String>>::new();
    for (name, support) in entries {
        let how = match support {
            Ok(shape) if shape.is(Traits::FAST) => "Recorded, by the agent where it can".into(),
            Ok(_) => "Recorded, by the monitor".into(),
            Err(Refusal { errno, reason, is_routine }) => {
                let how = if is_routine { "Refused quietly" } else { "Refused" };
                format!("{how} with {}: {}", errno_name(errno), reason.unwrap())
            }
        };
        groups.entry(how).or_default().push(format!("`{name}`"));
    }
    let lines = groups.iter().map(|(how, names)| format!("| {how} | {} |\n", names.join(" ")));
    lines.fold("| Support | Names |\n|---|---|\n".into(), |table, line| table + &line)
}

fn errno_name(errno: i32) -> &'static str {
    use cordon_abi::errno::*;
    let names =
        [(EPERM, "EPERM"), (EINVAL, "EINVAL"), (ENOSPC, "ENOSPC"), (ENOSYS, "ENOSYS"), (EOPNOTSUPP, "EOPNOTSUPP")];
    names.into_iter().find(|(number, _)| *number == errno).unwrap().1
}
