//! The addresses of the link between a box and the gate, and those that no box may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

// 192.0.0.0/29 is set aside for links like this one, so it hides no real host. The other is a random unique local
// prefix.
pub const BOX_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
pub const GATE_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
pub const BOX_V6: Ipv6Addr = Ipv6Addr::new(0xfd63, 0x6f72, 0x646e, 0, 0, 0, 0, 2);
pub const GATE_V6: Ipv6Addr = Ipv6Addr::new(0xfd63, 0x6f72, 0x646e, 0, 0, 0, 0, 1);
/// The addresses at which a box's servers are called by clients from beyond the host's loopback.
pub const SERVICE_ADDRESSES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 0, 3)), IpAddr::V6(Ipv6Addr::new(0xfd63, 0x6f72, 0x646e, 0, 0, 0, 0, 3))];
/// The well-known prefix for IPv4 addresses that are seen over IPv6.
pub const NAT64: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
pub const BOX_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const GATE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// The clouds' metadata services that are not at a link-local address. They hand out the host's credentials.
const METADATA: [IpAddr; 8] = [
    // Alibaba Cloud and Azure.
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    // AWS, for instances and for pods, and Google Cloud.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    // Oracle Cloud, Linode and Scaleway.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42)),
];

/// Whether an address is one of the link's own.
pub fn is_own(address: IpAddr) -> bool {
    SERVICE_ADDRESSES.contains(&address)
        || [BOX_V4.into(), GATE_V4.into(), BOX_V6.into(), IpAddr::V6(GATE_V6)].contains(&address)
}

/// Whether an address means the host itself or its link, where services trust whoever reaches them.
pub fn is_closed(address: IpAddr) -> bool {
    match behind_nat64(address) {
        // passt gives the addresses of its own link a meaning.
        address if is_own(address) => true,
        address if METADATA.contains(&address) => true,
        // 0.0.0.0 reaches loopback, and from 224 on are multicast and broadcast.
        IpAddr::V4(address) => {
            address.is_loopback() || address.is_link_local() || matches!(address.octets(), [0 | 224.., ..])
        }
        // These spell an IPv4 address, and the first two take in `::` and `::1`.
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0 | 0xffff, ..] => true,
            _ => address.is_unicast_link_local() || address.is_multicast(),
        },
    }
}

/// Returns the IPv4 address that a NAT64 translator would send to, or else the address itself.
pub fn behind_nat64(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(it) if it.to_bits() >> 32 == NAT64.to_bits() >> 32 => {
            Ipv4Addr::from_bits(it.to_bits() as u32).into()
        }
        _ => address,
    }
}
