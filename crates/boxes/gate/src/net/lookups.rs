//! The names by which a box has found addresses.

use std::collections::HashMap;
use std::net::IpAddr;

/// Beyond this many addresses, all answers are forgotten.
const MAX_ANSWERED: usize = 1 << 12;
const NAMES_AN_ADDRESS: usize = 4;

#[derive(Default)]
pub(super) struct Lookups {
    /// The names for which a name server gave each address, the latest last.
    answered: HashMap<IpAddr, Vec<String>>,
    /// From `/etc/hosts`. An address with several names has `None`, since the gate cannot see which the box has read.
    listed: HashMap<IpAddr, Option<String>>,
}

impl Lookups {
    pub fn set_listed(&mut self, hosts: Vec<(String, IpAddr)>) {
        self.listed.clear();
        for (name, address) in hosts {
            self.listed.entry(address).and_modify(|known| drop(known.take_if(|it| *it != name))).or_insert(Some(name));
        }
    }

    pub fn add_answer(&mut self, name: &str, address: IpAddr) {
        if self.answered.len() >= MAX_ANSWERED {
            self.answered.clear();
        }
        let names = self.answered.entry(address).or_default();
        names.retain(|known| known != name);
        names.push(name.into());
        names.drain(..names.len().saturating_sub(NAMES_AN_ADDRESS));
    }

    pub fn answers(&self) -> Vec<(String, IpAddr)> {
        let each =
            |(address, names): (&IpAddr, &Vec<String>)| Vec::from_iter(names.iter().map(|it| (it.clone(), *address)));
        self.answered.iter().flat_map(each).collect()
    }

    pub fn name_of(&self, address: IpAddr) -> Option<&str> {
        let answered = self.answered.get(&address).and_then(|names| names.last());
        answered.or_else(|| self.listed.get(&address)?.as_ref()).map(String::as_str)
    }
}
