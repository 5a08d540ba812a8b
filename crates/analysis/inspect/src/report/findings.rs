//! What a responder should look at first, whether or not there was an alarm.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use cordon_changes::Places;

use crate::files::{Before, Item, Version};
use crate::history::{How, Node, NodeId};
use crate::{Files, History};

const MOST_FINDINGS: usize = 12;
const RUNNABLE: u32 = 0o111;
const SET_ID: u32 = 0o6000;

pub struct Finding {
    pub path: PathBuf,
    pub reason: String,
}

pub fn of(history: &History, files: &Files, places: &Places) -> Vec<Finding> {
    let changed = files.items.iter().filter_map(|item| Some((&*item.path, concern(item, places)?)));
    let vanished = history.flows.iter().filter_map(|flow| match &history[flow.from] {
        Node::File(file) if flow.how == How::Load && file.is_deleted && !file.is_from_host => {
            Some((file.path(), "the run made this program, ran it and left no copy".into()))
        }
        _ => None,
    });
    let mut seen = HashSet::new();
    let all = changed.chain(vanished).filter(|(path, _)| seen.insert(*path)).take(MOST_FINDINGS);
    all.map(|(path, reason)| Finding { path: path.into(), reason }).collect()
}

fn concern(item: &Item, places: &Places) -> Option<String> {
    let mode = item.mode.unwrap_or(0);
    match item.now {
        Version::Directory { .. } => None,
        Version::File(_) if mode & SET_ID != 0 => Some("it runs with its owner's or its group's rights".into()),
        Version::File(_) if mode & RUNNABLE != 0 && item.is_rewritten && !matches!(item.before, Before::Nothing) => {
            Some("a program was replaced".into())
        }
        _ => places.reason(&item.path).map(String::from),
    }
}

/// The files whose causes are most worth drawing: those with a finding, and then the latest changes to the host's own.
pub fn subjects(history: &History, files: &Files, findings: &[Finding], most: usize) -> Vec<NodeId> {
    let mut changed = Vec::from_iter(files.items.iter().filter(|item| !matches!(item.now, Version::Directory { .. })));
    changed.sort_by_key(|item| std::cmp::Reverse((!matches!(item.before, Before::Nothing), item.modified)));
    let is_hosts = |item: &&&Item| findings.is_empty() || !matches!(item.before, Before::Nothing);
    let paths = findings.iter().map(|it| &*it.path).chain(changed.iter().take_while(is_hosts).map(|it| &*it.path));
    let latest = |path: &Path| history.files_named(path, u64::MAX).pop();
    let mut seen = HashSet::new();
    paths.filter(|path| seen.insert(*path)).take(most).filter_map(latest).collect()
}
