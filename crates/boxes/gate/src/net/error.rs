//! Why a box cannot have the network that it asks for.

use std::io::{self, ErrorKind};

use cordon_base::Diagnostic;

use super::spec::Publish;

pub(super) fn cannot_publish(port: Publish, cause: &io::Error) -> Diagnostic {
    let remedy = match cause.kind() {
        ErrorKind::AddrInUse => "choose another host port, or another host address, as in -p 127.0.0.2:8080:80",
        ErrorKind::PermissionDenied => {
            "only root may use so low a port on the host: choose one from 1024, as in -p 8080:80"
        }
        _ => "choose an address that this host has",
    };
    Diagnostic::new(format_args!("cannot publish {port}: {cause}"), remedy)
}

pub(super) fn port_leads_both_ways(port: u16) -> Diagnostic {
    let cause = format_args!("port {port} of the box cannot both be published and lead to the host");
    Diagnostic::new(cause, "have the box's server listen on another, or leave out --host-port")
}

pub(super) fn no_passt() -> Diagnostic {
    Diagnostic::new("outbound network needs the program passt", "install it, as with `apt install passt`")
}

pub(super) fn passt_failed(how: &str) -> Diagnostic {
    let remedy = "check that the host has a network, or run without --net and --allow";
    Diagnostic::new(format_args!("passt did not start: {how}"), remedy)
}
