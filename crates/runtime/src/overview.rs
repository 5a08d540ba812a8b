//! What `ls` and `inspect` say of a box.

use std::time::SystemTime;

use cordon_base::{OrLog, Result};
use cordon_store::{BoxName, State, StoredBox};
use serde::Serialize;

use crate::alarms::AlarmStore;
use crate::kind_of;
use crate::spec::{RunSpec, stored};

#[derive(Serialize)]
pub struct Overview {
    pub name: BoxName,
    pub state: State,
    /// The last run did not stop cleanly.
    pub unclean: bool,
    pub alarms: usize,
    /// The command that `start` runs.
    pub service: Option<Vec<String>>,
    #[serde(serialize_with = "as_rfc3339")]
    pub created: Option<SystemTime>,
    /// In bytes.
    pub size: u64,
    /// `None` for a machine, or if they cannot be counted.
    pub changes: Option<usize>,
    pub protection: Vec<&'static str>,
}

fn as_rfc3339<S: serde::Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| humantime::format_rfc3339_seconds(time).to_string()).serialize(serializer)
}

impl Overview {
    /// `service` is the box's [stored](stored::load) one.
    pub fn of(stored: &StoredBox, service: Option<&RunSpec>) -> Self {
        let state = stored.state();
        let protection = match state {
            State::Stopped => service.map(|service| service.protection.names()),
            _ => stored::running_protection(stored)
                .or_log("read a running box's protection")
                .flatten()
                .map(|it| it.names()),
        };
        let words = |service: &RunSpec| service.command.argv.iter().map(|it| it.to_string_lossy().into()).collect();
        Self {
            name: stored.name().clone(),
            state,
            unclean: stored.stopped_uncleanly(),
            alarms: AlarmStore::of(stored).directories().count(),
            service: service.map(words),
            created: stored.created(),
            size: stored.size(),
            changes: kind_of(stored.options()).check_reviewable(stored).ok().and_then(|()| count_changes(stored)),
            protection: protection.unwrap_or_default(),
        }
    }

    /// Of a box that cannot be read.
    pub fn damaged(name: BoxName) -> Self {
        let (state, protection) = (State::Stopped, Vec::new());
        Self { name, state, unclean: true, alarms: 0, service: None, created: None, size: 0, changes: None, protection }
    }
}

fn count_changes(stored: &StoredBox) -> Option<usize> {
    let scan = || Ok(cordon_changes::scan(&stored.layers_to_review()?, &())?.count());
    stored.noted_changes().or_else(|| Result::<usize>::or_log(scan(), "count a box's changes"))
}
