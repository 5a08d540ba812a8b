//! ARCHITECTURE.md is the map that a newcomer trusts, so it is held to the code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use cordon_testkit::Value;

use crate::project;

fn text() -> String {
    fs::read_to_string(project("ARCHITECTURE.md")).unwrap()
}

/// Each crate in the table, and those that its row names.
fn table() -> BTreeMap<String, Vec<String>> {
    let text = text();
    let rows = text.lines().skip_while(|line| !line.starts_with("| Directory in")).skip(2);
    let row = |line: &str| {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        (cells[2].trim_matches('`').to_owned(), cells[4].split_terminator(", ").map(str::to_owned).collect())
    };
    rows.take_while(|line| line.starts_with('|')).map(row).collect()
}

fn beneath(table: &BTreeMap<String, Vec<String>>, name: &str) -> BTreeSet<String> {
    table[name].iter().flat_map(|used| beneath(table, used).into_iter().chain([used.clone()])).collect()
}

#[test]
fn every_crate_is_listed_and_uses_only_what_its_row_allows() {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let printed = Command::new(env!("CARGO")).args(arguments).current_dir(project("")).output().unwrap();
    let metadata: Value = serde_json::from_slice(&printed.stdout).unwrap();
    let own_name = |item: &Value| Some(item["name"].as_str()?.strip_prefix("cordon-")?.to_owned());
    let table = table();
    for package in metadata["packages"].as_array().unwrap() {
        let Some(name) = own_name(package).filter(|name| !name.starts_with("reset-")) else { continue };
        assert!(table.contains_key(&name), "{name} is not in the table");
        let allowed = beneath(&table, &name);
        let used = package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"].is_null());
        for used in used.filter_map(own_name) {
            assert!(allowed.contains(&used) || ["base", "sys"].contains(&&*used), "{name} uses {used}");
        }
    }
}

#[test]
fn every_path_that_it_names_exists() {
    let text = text();
    let paths = text.split('`').filter(|quoted| quoted.starts_with("crates/") || quoted.starts_with("src/"));
    assert_eq!(Vec::from_iter(paths.filter(|path| !project(path).exists())), [""; 0]);
}
