//! How many clients and questions the gate serves at once, so that they leave the supervisor its descriptors.

/// Each open question has a thread.
const MAX_QUESTIONS: usize = 128;
const MAX_UDP_CLIENTS: usize = 1024;

#[derive(Debug, PartialEq)]
pub(super) struct Capacity {
    /// Each takes two descriptors: one to the client, and one to the server.
    pub connections: usize,
    /// Each takes one descriptor.
    pub udp_clients: usize,
    /// Each open question to the name server takes up to two descriptors.
    pub questions: usize,
}

impl Capacity {
    /// Divides `descriptors` among the kinds of traffic that the box has, so that no kind can crowd out another.
    pub fn new(descriptors: usize, tcp_ports: usize, udp_ports: usize, has_name_server: bool) -> Self {
        let mut left = descriptors.saturating_sub(tcp_ports + udp_ports);
        let for_questions = if tcp_ports + udp_ports == 0 { left } else { left / 4 };
        let questions = if has_name_server { MAX_QUESTIONS.min(for_questions / 2) } else { 0 };
        left -= 2 * questions;
        let for_udp = if tcp_ports == 0 { left } else { left / 3 };
        let udp_clients = if udp_ports > 0 { MAX_UDP_CLIENTS.min(for_udp) } else { 0 };
        left -= udp_clients;
        Self { connections: (left / 2).max(1), udp_clients: udp_clients.max(1), questions: questions.max(1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_kinds_together_keep_within_the_share() {
        for descriptors in [32, 68, 480, 2016, 262_112] {
            let Capacity { connections, udp_clients, questions } = Capacity::new(descriptors, 2, 1, true);
            let used = 3 + 2 * connections + udp_clients + 2 * questions;
            assert!((descriptors - 1..=descriptors).contains(&used), "{used} of {descriptors}");
        }
    }
}
