//! Fitting a box's supervisor with the network that the box's options ask for.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use anyhow::Result;
use cordon_base::escape;
use cordon_gate::hold::Hold;
use cordon_gate::net::{FlowHook, Outbound, Prepared, Publish, Refusal};
use cordon_sandbox::{BoxOptions, Namespaces, Outfit};

pub fn fit(outfit: &mut Outfit, options: &BoxOptions, hold: Hold, greet: FlowHook) -> Result<()> {
    let prepared = prepare(options)?;
    outfit.files.extend(prepared.resolv_conf().map(|text| ("/etc/resolv.conf".into(), text.into())));
    connect(outfit, prepared, hold, greet);
    Ok(())
}

pub fn prepare(options: &BoxOptions) -> Result<Prepared> {
    let published: Vec<Publish> = options.publish.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
    let outbound = match &options.allow[..] {
        [] if options.net => Outbound::Anywhere,
        [] => Outbound::Nowhere,
        hosts => Outbound::Only(hosts.iter().map(|text| text.parse()).collect::<Result<_, _>>()?),
    };
    Ok(Prepared::new(&published, outbound)?)
}

pub fn connect(outfit: &mut Outfit, prepared: Prepared, hold: Hold, greet: FlowHook) {
    outfit.network = Some(Box::new(move |Namespaces { network, user }| {
        let network = prepared.connect(user.as_ref().map(AsFd::as_fd), network.as_fd(), &hold, greet)?;
        Ok(Box::new(move || explain(&network.refusals())))
    }));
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

/// For `cordon doctor`: passt is there, and starts.
pub fn check_passt() -> Result<String> {
    Prepared::new(&[], Outbound::Anywhere)?;
    Ok("starts and answers".into())
}
