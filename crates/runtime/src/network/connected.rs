//! A running box's network, as its supervisor holds it.

use std::io::Read;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_base::{Context, Diagnostic, Result};
use cordon_gate::hold::Hold;
use cordon_gate::net::{FlowEvent, FlowHook, Network, Prepared, attempts_without_network};
use cordon_sandbox::{Attach, Attachment, BoxRoot, Namespaces};
use cordon_store::{BoxName, StoredBox};
use cordon_supervisor::Notices;
use cordon_sys::command::CommandSpec;

use super::parse_all;
use super::refusals::RefusalLog;

const SSH_AGENT: &str = "/run/cordon/ssh-agent";

/// What a box is to be connected to.
pub(crate) struct Connection {
    pub prepared: Prepared,
    /// The socket of the caller's agent.
    pub ssh_agent: Option<PathBuf>,
    /// What leaves the box waits for this.
    pub hold: Hold,
    /// It is told of all that crosses the gate or is refused, but not of a refusal that repeats the last.
    pub on_flow: FlowHook,
}

impl Connection {
    pub fn attach(self, stored: &StoredBox, notices: &Notices) -> Attach {
        let Self { mut prepared, ssh_agent, hold, on_flow } = self;
        let (name, refusals) = (stored.name().clone(), Arc::new(RefusalLog::new(stored, notices)));
        let log = Arc::clone(&refusals);
        let on_event = Arc::new(move |event: FlowEvent| match &event {
            FlowEvent::Refusal { refusal, .. } if !log.add(refusal) => {}
            _ => on_flow(event),
        });
        Box::new(move |root, Namespaces { network, user }| {
            let has_ssh_agent = ssh_agent.is_some();
            if let Some(agent) = ssh_agent {
                let listener = root.listen(SSH_AGENT.as_ref()).cannot("make the box's socket for the ssh agent")?;
                prepared = prepared.with_ssh_agent(listener, agent);
            }
            let network = prepared.connect(user.as_ref().map(AsFd::as_fd), network.as_fd(), &hold, on_event)?;
            Ok(Box::new(Connected { name, root: root.clone(), network, refusals, has_ssh_agent, attempts: 0 }))
        })
    }
}

struct Connected {
    name: BoxName,
    root: BoxRoot,
    network: Network,
    refusals: Arc<RefusalLog>,
    has_ssh_agent: bool,
    /// How often a box with no outbound network had tried to use one when a command last failed.
    attempts: u64,
}

impl Connected {
    fn has_missed_the_network(&mut self) -> bool {
        let mut statistics = String::new();
        let read =
            self.root.open("/proc/1/net/snmp".as_ref()).and_then(|mut file| file.read_to_string(&mut statistics));
        // There is no such file once the box has been killed.
        let attempts = read.map_or(0, |_| attempts_without_network(&statistics));
        std::mem::replace(&mut self.attempts, attempts) < attempts
    }
}

impl Attachment for Connected {
    fn set_variables(&self, command: &mut CommandSpec) {
        if self.has_ssh_agent {
            command.set("SSH_AUTH_SOCK".as_ref(), SSH_AGENT.as_ref());
        }
    }

    fn allow(&self, hosts: &[String]) -> Result<()> {
        if !self.network.has_outbound() {
            let name = &self.name;
            // It sees the whole home, which a box with a way out must not.
            return Err(Diagnostic::new(
                format_args!("box \"{name}\" was started with no outbound network, and cannot gain one while it runs"),
                format_args!("end it with `cordon stop {name}`, allow the host then, and start it again"),
            ));
        }
        self.network.allow(parse_all(hosts)?);
        Ok(())
    }

    /// A program seldom says which host it could not reach, and never why.
    fn explain_exit(&mut self, status: u8) -> Vec<String> {
        if status != 0 && !self.network.has_outbound() && self.has_missed_the_network() {
            return vec![
                "the box tried to use the network, and has none\ngive it some with --allow HOST, or all with --net"
                    .into(),
            ];
        }
        self.refusals.take_untold()
    }

    fn detach(self: Box<Self>) -> Vec<String> {
        let kept_out = self.network.loopback_only().into_iter().map(|port| {
            format!(
                "clients from beyond the host's loopback were kept from port {port}, whose server listens only on \
                 loopback\nto let them in, have it listen on all addresses"
            )
        });
        drop(self.network);
        kept_out.chain(self.refusals.take_untold()).collect()
    }
}
