//! The options that a box remembers.

use std::collections::BTreeSet;
use std::path::PathBuf;

use cordon_base::os_text;
use cordon_confine::quota::Quotas;
use serde::{Deserialize, Serialize};

use crate::ScreenSize;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BoxOptions {
    /// The profiles that the other options came from, in the order in which they were laid over each other.
    pub profile: Vec<String>,
    /// Outbound network.
    pub net: bool,
    /// Outbound network to these alone, each `HOST[:PORT]`.
    pub allow: Vec<String>,
    /// Published ports, each `[ADDR:]HOSTPORT:BOXPORT[/udp]`.
    pub publish: Vec<String>,
    /// Each `NAME@HOST`: a variable whose value the gate adds to requests to that host, and which the box never has.
    pub secret: BTreeSet<String>,
    /// The same, but each counts only if whoever starts the box has the variable.
    pub secret_if_set: BTreeSet<String>,
    /// Ports of the host's loopback that the box reaches at its own.
    pub host_port: BTreeSet<u16>,
    /// The caller's ssh agent lists keys and signs for the box.
    pub ssh_agent: bool,
    /// Each `NAME` to pass although it holds a credential, or `NAME=VALUE` to set.
    pub env: BTreeSet<String>,
    /// Absolute paths and patterns to hide, beyond the stores of credentials.
    #[serde(with = "os_text::list")]
    pub hide: BTreeSet<PathBuf>,
    /// Absolute paths and patterns to show, although they would be hidden.
    #[serde(with = "os_text::list")]
    pub expose: BTreeSet<PathBuf>,
    /// Absolute paths and patterns at which changes are never listed or committed.
    #[serde(with = "os_text::list")]
    pub discard: BTreeSet<PathBuf>,
    /// Folders, with links resolved, that the box keeps seeing as they were.
    #[serde(with = "os_text::list")]
    pub pin: BTreeSet<PathBuf>,
    /// Be uid 0 inside.
    pub root: bool,
    /// Its programs may make namespaces of their own.
    pub nested: bool,
    /// Have an X server.
    pub display: bool,
    pub display_size: Option<ScreenSize>,
    /// It has an operating system of its own.
    pub machine: bool,
    pub quotas: Quotas,
    pub guard: GuardRules,
}

/// The `[guard]` table of a policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardRules {
    pub forbid_programs: Vec<String>,
    pub forbid_output: Vec<String>,
    /// Patterns of the names of kernel modules that a machine may load.
    pub allow_modules: Vec<String>,
    /// Absolute paths of files of rules.
    #[serde(with = "os_text::list")]
    pub yara: Vec<PathBuf>,
}

impl BoxOptions {
    /// Each `NAME@HOST`, whether or not its variable must be set.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        self.secret.iter().chain(&self.secret_if_set)
    }

    /// These options with `hosts` added to those that are allowed.
    #[must_use]
    pub fn allowing(&self, hosts: &[String]) -> Self {
        let mut options = self.clone();
        for host in hosts {
            if !options.allow.contains(host) {
                options.allow.push(host.clone());
            }
        }
        options
    }

    /// These options with `newer` laid over them. What `newer` does not mention stays; its ports, hosts and
    /// guard's rules replace the old lists, and its `net` lifts the old hosts; variables and paths add up, and for
    /// any one the newer word wins. Secrets add up too, and a variable's newer hosts replace its old ones.
    ///
    /// If `newer` names a profile, all lists add up.
    #[must_use]
    pub fn overridden_by(&self, newer: &Self) -> Self {
        fn listed<'a, T: Clone + PartialEq + 'a, List: FromIterator<T>>(
            old: &'a List,
            new: &'a List,
            adds: bool,
        ) -> List
        where
            &'a List: IntoIterator<Item = &'a T>,
        {
            let keeps_old = adds || new.into_iter().next().is_none();
            let kept = Vec::from_iter(old.into_iter().filter(|_| keeps_old));
            kept.iter().copied().chain(new.into_iter().filter(|item| !kept.contains(item))).cloned().collect()
        }
        fn name(variable: &str) -> &str {
            variable.split_once('=').map_or(variable, |(name, _)| name)
        }
        fn variable(secret: &str) -> Option<&str> {
            secret.split('@').next()
        }
        let secrets = |old: &BTreeSet<String>, new: &BTreeSet<String>| {
            let is_kept = |old: &&String| newer.secrets().all(|new| variable(new) != variable(old));
            old.iter().filter(is_kept).chain(new).cloned().collect()
        };
        let (old, new, adds) = (self.quotas, newer.quotas, !newer.profile.is_empty());
        Self {
            profile: listed(&self.profile, &newer.profile, true),
            net: self.net || newer.net,
            allow: if newer.net { newer.allow.clone() } else { listed(&self.allow, &newer.allow, adds) },
            publish: listed(&self.publish, &newer.publish, adds),
            secret: secrets(&self.secret, &newer.secret),
            secret_if_set: secrets(&self.secret_if_set, &newer.secret_if_set),
            host_port: listed(&self.host_port, &newer.host_port, adds),
            ssh_agent: self.ssh_agent || newer.ssh_agent,
            env: self
                .env
                .iter()
                .filter(|old| newer.env.iter().all(|new| name(new) != name(old)))
                .chain(&newer.env)
                .cloned()
                .collect(),
            hide: &(&self.hide - &newer.expose) | &newer.hide,
            expose: &(&self.expose | &newer.expose) - &newer.hide,
            discard: &self.discard | &newer.discard,
            pin: &self.pin | &newer.pin,
            root: self.root || newer.root,
            nested: self.nested || newer.nested,
            display: self.display || newer.display,
            display_size: newer.display_size.or(self.display_size),
            machine: self.machine || newer.machine,
            quotas: Quotas {
                memory: new.memory.or(old.memory),
                cpus: new.cpus.or(old.cpus),
                nice: new.nice.or(old.nice),
                pids: new.pids.or(old.pids),
                disk: new.disk.or(old.disk),
            },
            guard: GuardRules {
                forbid_programs: listed(&self.guard.forbid_programs, &newer.guard.forbid_programs, adds),
                forbid_output: listed(&self.guard.forbid_output, &newer.guard.forbid_output, adds),
                allow_modules: listed(&self.guard.allow_modules, &newer.guard.allow_modules, adds),
                yara: listed(&self.guard.yara, &newer.guard.yara, adds),
            },
        }
    }
}
