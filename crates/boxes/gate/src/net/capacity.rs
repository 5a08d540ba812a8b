//! How many clients and questions the gate serves at once, so that they leave the supervisor its descriptors.

/// Each open question has a thread, and so has each client of the ssh agent.
const MAX_QUESTIONS: usize = 128;
const MAX_AGENT_CLIENTS: usize = 64;
const MAX_CALLS: usize = 256;
const MAX_UDP_CLIENTS: usize = 1024;

/// The kinds of traffic that a box has.
pub(super) struct Traffic {
    /// How many sockets listen for it.
    pub tcp_ports: usize,
    pub udp_ports: usize,
    pub has_name_server: bool,
    pub is_intercepted: bool,
    pub has_ssh_agent: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Capacity {
    /// Each takes two descriptors: one to the client, and one to the server.
    pub connections: usize,
    /// Each takes one descriptor.
    pub udp_clients: usize,
    /// Each open question to the name server takes up to two descriptors.
    pub questions: usize,
    /// Each intercepted connection takes one descriptor until its server has answered.
    pub calls: usize,
    /// Each takes two descriptors.
    pub agent_clients: usize,
}

impl Capacity {
    /// Divides `descriptors` among the kinds of traffic, so that no kind can crowd out another.
    pub fn new(descriptors: usize, traffic: &Traffic) -> Self {
        let Traffic { tcp_ports, udp_ports, has_name_server, is_intercepted, has_ssh_agent } = *traffic;
        let mut left = descriptors.saturating_sub(tcp_ports + udp_ports);
        let agent_clients = if has_ssh_agent { MAX_AGENT_CLIENTS.min(left / 16) } else { 0 };
        let calls = if is_intercepted { MAX_CALLS.min(left / 4) } else { 0 };
        left -= 2 * agent_clients + calls;
        let for_questions = if tcp_ports + udp_ports == 0 { left } else { left / 4 };
        let questions = if has_name_server { MAX_QUESTIONS.min(for_questions / 2) } else { 0 };
        left -= 2 * questions;
        let for_udp = if tcp_ports == 0 { left } else { left / 3 };
        let udp_clients = if udp_ports > 0 { MAX_UDP_CLIENTS.min(for_udp) } else { 0 };
        left -= udp_clients;
        let [connections, udp_clients, questions, calls, agent_clients] =
            [left / 2, udp_clients, questions, calls, agent_clients].map(|count| count.max(1));
        Self { connections, udp_clients, questions, calls, agent_clients }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_kinds_together_keep_within_the_share() {
        let all =
            Traffic { tcp_ports: 2, udp_ports: 1, has_name_server: true, is_intercepted: true, has_ssh_agent: true };
        for descriptors in [32, 68, 480, 2016, 262_112] {
            let Capacity { connections, udp_clients, questions, calls, agent_clients } =
                Capacity::new(descriptors, &all);
            let used = 3 + 2 * connections + udp_clients + 2 * questions + calls + 2 * agent_clients;
            assert!((descriptors - 1..=descriptors).contains(&used), "{used} of {descriptors}");
        }
    }
}
