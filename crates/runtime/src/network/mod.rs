//! Giving a box the network that its options ask for.

mod allow;
mod connected;
pub(crate) mod keys;
mod refusals;

use std::path::PathBuf;

use cordon_base::{Diagnostic, Result};
use cordon_gate::net::{Outbound, Prepared, Publish};
use cordon_store::BoxOptions;

pub use self::allow::allow;
pub(crate) use self::connected::Connection;
pub use self::refusals::{Refused, refused};

fn parse_all<T: std::str::FromStr<Err: std::fmt::Display>>(texts: &[String]) -> Result<Vec<T>> {
    texts.iter().map(|text| text.parse().map_err(Diagnostic::from_message)).collect()
}

/// Takes the box's ports on the host, and starts what carries its outbound traffic. A box that `has_keys` needs that
/// for their hosts.
pub(crate) fn prepare(options: &BoxOptions, has_keys: bool) -> Result<Prepared> {
    let outbound = match &options.allow[..] {
        [] if options.net => Outbound::Anywhere,
        [] if !has_keys => Outbound::Nowhere,
        hosts => Outbound::Only(parse_all(hosts)?),
    };
    Prepared::new(&parse_all(&options.publish)?, outbound)?.with_host_ports(options.host_port.iter().copied().collect())
}

/// Whether anything can cross the gate by TCP or UDP.
pub(crate) fn has_network(options: &BoxOptions) -> bool {
    can_call_out(options) || !options.publish.is_empty()
}

/// Whether the box can reach, or be reached from, another machine.
pub(crate) fn has_way_out(options: &BoxOptions) -> Result<bool> {
    let is_public = |port: &Publish| !port.host.ip().to_canonical().is_loopback();
    Ok(can_call_out(options) || parse_all(&options.publish)?.iter().any(is_public))
}

/// A port of the host's counts, since what listens there may be a proxy. So does a secret whose variable is unset, so
/// that what a box sees does not depend on who starts it.
fn can_call_out(options: &BoxOptions) -> bool {
    options.net || !options.allow.is_empty() || options.secrets().next().is_some() || !options.host_port.is_empty()
}

/// The socket of the caller's ssh agent, if the box is to use that.
pub(crate) fn ssh_agent(options: &BoxOptions) -> Result<Option<PathBuf>> {
    if !options.ssh_agent {
        return Ok(None);
    }
    let missing = |why: &dyn std::fmt::Display| {
        let remedy = "start one with `eval \"$(ssh-agent)\"`, and give it keys with `ssh-add`";
        Diagnostic::new(format_args!("--ssh-agent finds no agent: {why}"), remedy)
    };
    let path = std::env::var_os("SSH_AUTH_SOCK").filter(|path| !path.is_empty());
    let path = std::path::absolute(path.ok_or_else(|| missing(&"SSH_AUTH_SOCK is not set"))?)?;
    std::os::unix::net::UnixStream::connect(&path).map_err(|error| missing(&format_args!("{path:?}: {error}")))?;
    Ok(Some(path))
}

/// Fails unless passt is there, and starts.
pub fn check_passt() -> Result<()> {
    Prepared::new(&[], Outbound::Anywhere).map(drop)
}
