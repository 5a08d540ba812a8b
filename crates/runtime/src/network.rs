//! Giving a box the network that its options ask for.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use cordon_base::{Diagnostic, Result, escape};
use cordon_gate::hold::Hold;
use cordon_gate::net::{FlowHook, Network, Outbound, Prepared, Publish, Refusal};
use cordon_sandbox::{Attach, Attachment, Namespaces};
use cordon_store::BoxOptions;

fn parse_all<T: std::str::FromStr<Err: std::fmt::Display>>(texts: &[String]) -> Result<Vec<T>> {
    texts.iter().map(|text| text.parse().map_err(Diagnostic::from_message)).collect()
}

/// Takes the box's ports on the host, and starts what carries its outbound traffic.
pub(crate) fn prepare(options: &BoxOptions) -> Result<Prepared> {
    let outbound = match &options.allow[..] {
        [] if options.net => Outbound::Anywhere,
        [] => Outbound::Nowhere,
        hosts => Outbound::Only(parse_all(hosts)?),
    };
    Prepared::new(&parse_all(&options.publish)?, outbound)
}

/// Whether the box can reach, or be reached from, another machine.
pub(crate) fn has_way_out(options: &BoxOptions) -> Result<bool> {
    let is_public = |port: &Publish| !port.host.ip().to_canonical().is_loopback();
    Ok(options.net || !options.allow.is_empty() || parse_all(&options.publish)?.iter().any(is_public))
}

/// What leaves the box waits for `hold`, and `on_flow` is told of it.
pub(crate) fn attach(prepared: Prepared, hold: Hold, on_flow: FlowHook) -> Attach {
    Box::new(move |_, Namespaces { network, user }| {
        Ok(Box::new(Connected(prepared.connect(user.as_ref().map(AsFd::as_fd), network.as_fd(), &hold, on_flow)?)))
    })
}

struct Connected(Network);

impl Attachment for Connected {
    fn detach(self: Box<Self>) -> Vec<String> {
        explain(&self.0.refusals())
    }
}

/// A program seldom says which host it could not reach, and never why.
fn explain(refusals: &[Refusal]) -> Vec<String> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    let mut lines = Vec::new();
    for refusal in refusals {
        let (reason, place) = match refusal {
            Refusal::Name(name) => ("not named by --allow", escape(name).to_string()),
            Refusal::NotAllowed(peer) => ("not named by --allow", peer.to_string()),
            Refusal::Closed(peer) => ("closed to every box", peer.to_string()),
            Refusal::OwnAddress(peer) => ("the host's own address; to open it, give it to --allow", peer.to_string()),
            Refusal::Nameless(peer) => {
                ("no site's name could be read; to open all sites there, give the address to --allow", peer.to_string())
            }
            Refusal::LoopbackOnly(port) => {
                lines.push(format!(
                    "clients from beyond the host's loopback were kept from port {port}, whose server listens only on \
                     loopback\nto let them in, have it listen on all addresses"
                ));
                continue;
            }
        };
        places.entry(reason).or_default().push(place);
    }
    lines.extend(
        places.iter().map(|(reason, places)| format!("the box was kept from {} ({reason})", places.join(", "))),
    );
    lines
}

/// Fails unless passt is there, and starts.
pub fn check_passt() -> Result<()> {
    Prepared::new(&[], Outbound::Anywhere).map(drop)
}
