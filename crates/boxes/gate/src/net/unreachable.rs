//! Telling that a box with no outbound network has tried to use one. No frame shows that, but its kernel counts it.

use super::resolv_conf::ResolvConf;

/// Counts such attempts, given the text of the box's `/proc/net/snmp`.
pub fn attempts_without_network(statistics: &str) -> u64 {
    let counter = |protocol: &str, name: &str| {
        let mut lines = statistics.lines().filter(|line| line.starts_with(protocol)).map(str::split_whitespace);
        let (_, count) = lines.next()?.zip(lines.next()?).find(|(column, _)| *column == name)?;
        count.parse::<u64>().ok()
    };
    // A name server on the host's loopback is a closed port on the box's.
    let asks_loopback = || ResolvConf::of_host().servers().iter().any(|server| server.ip().is_loopback());
    let questions = counter("Udp:", "NoPorts").filter(|count| *count > 0 && asks_loopback());
    counter("Ip:", "OutNoRoutes").unwrap_or(0) + questions.unwrap_or(0)
}
