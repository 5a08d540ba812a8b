//! The names by which a run knew addresses, from the answers of name servers and the `/etc/hosts` that it read.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use simple_dns::Packet;
use simple_dns::rdata::RData;

pub const NAME_SERVER: u16 = 53;
const LONGEST_NAME: usize = 253;
/// Of one line of `/etc/hosts`, one answer, and one command.
const MOST_CONSIDERED: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Hosts {
    /// Names are in lower case.
    known: std::collections::BTreeSet<(String, IpAddr)>,
    /// What was last asked for when a name server gave this address.
    #[serde(skip)]
    asked: HashMap<IpAddr, String>,
    #[serde(skip)]
    listed: HashMap<IpAddr, Vec<String>>,
    /// Where the last read of `/etc/hosts` ended, and the start of the line that it cut.
    #[serde(skip)]
    unfinished: (u64, Vec<u8>),
}

impl Hosts {
    /// Anything but a name server's answer is passed over.
    pub fn read_answer(&mut self, message: &[u8]) {
        let Ok(packet) = Packet::parse(message) else { return };
        let Some(asked) = packet.questions.first().map(|it| it.qname.to_string().to_ascii_lowercase()) else { return };
        for record in packet.answers.iter().take(MOST_CONSIDERED) {
            let address = match &record.rdata {
                RData::A(it) => IpAddr::from(Ipv4Addr::from(it.address)),
                RData::AAAA(it) => Ipv6Addr::from(it.address).to_canonical(),
                _ => continue,
            };
            self.known.extend([(asked.clone(), address), (record.name.to_string().to_ascii_lowercase(), address)]);
            self.asked.insert(address, asked.clone());
        }
    }

    /// Takes what one call read of `/etc/hosts`.
    pub fn read(&mut self, offset: u64, bytes: &[u8]) {
        let (end, start) = std::mem::take(&mut self.unfinished);
        let text = [if end == offset { &start[..] } else { &[] }, bytes].concat();
        let last = text.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let cut = &last[..last.len().min(MOST_CONSIDERED * LONGEST_NAME)];
        self.unfinished = (offset.saturating_add(bytes.len() as u64), cut.into());
        for line in String::from_utf8_lossy(&text).lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            // Lists of blocked hosts give thousands of names the address that leads nowhere.
            let address = words.next().and_then(|word| word.parse().ok()).filter(|it: &IpAddr| !it.is_unspecified());
            let Some(address) = address else { continue };
            for name in words.filter(|name| name.len() <= LONGEST_NAME).map(str::to_ascii_lowercase) {
                if self.known.insert((name.clone(), address)) {
                    self.listed.entry(address).or_default().push(name);
                }
            }
        }
    }

    /// What a program with this command line calls an address now.
    pub fn name(&self, address: IpAddr, argv: &[OsString]) -> Option<String> {
        // Reading a file does not show which of its names was wanted.
        let listed = self.listed.get(&address).map_or(&[][..], |names| &names[..names.len().min(MOST_CONSIDERED)]);
        let words = || argv.iter().take(MOST_CONSIDERED).filter_map(|word| word.to_str());
        let is_given = |name: &&String| words().any(|word| word.len() < 4096 && word.contains(name.as_str()));
        let given = || listed.iter().filter(is_given).max_by_key(|name| name.len());
        self.asked.get(&address).or_else(given).or(listed.first()).cloned()
    }

    /// All that a user may mean by a name. One with no dot may have been completed with a search domain.
    pub fn addresses(&self, name: &str) -> Vec<IpAddr> {
        let name = name.trim_end_matches('.').to_ascii_lowercase();
        let is_meant = |known: &str| known == name || known.split('.').next() == Some(&name);
        let mut found = Vec::from_iter(self.known.iter().filter(|(known, _)| is_meant(known)).map(|(_, it)| *it));
        if name == "localhost" {
            found.extend([IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]);
        }
        found
    }
}
