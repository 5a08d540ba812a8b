//! The damaged object and the bytes around it, as an alarm shows them.

use cordon_alarm::{Alarm, Damage, Object};
use cordon_symbols::Symbols;

use crate::scanner::Finding;

/// How many bytes are kept on either side of the damage.
const AROUND: u64 = 48;
/// Adds a finding's object and damage to its alarm. `read` gives what is readable of so many bytes at an address.
pub fn describe(finding: &Finding, symbols: &mut Symbols, read: impl Fn(u64, usize) -> Vec<u8>, alarm: &mut Alarm) {
    let mut call = |site| if site == 0 { Vec::new() } else { symbols.returning_to(site) };
    alarm.object = finding.object.map(|it| Object {
        address: it.address,
        size: it.size,
        allocated_at: call(it.allocated_at),
        freed_at: call(it.freed_at),
    });
    alarm.damage = finding.damage.clone().map(|(address, expected)| {
        let starts = [address.saturating_sub(AROUND) & !15, address & !(cordon_abi::PAGE - 1)];
        let read = |at: u64| (read(at, ((address - at + AROUND).next_multiple_of(16)) as usize), at);
        let (found, found_at) = starts.into_iter().map(read).find(|(it, _)| !it.is_empty()).unwrap_or_default();
        Damage { address, expected, found, found_at }
    });
}
