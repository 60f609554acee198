//! The rows that a Network asks for.

use std::net::Ipv4Addr;

use ipnet::IpNet;

use super::records::{RouterPort, Switch, SwitchPort};
use crate::ovn::record::Record;

/// One address family of a Network: a switch and its link to the router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub switch: String,
    pub router_port: String,
    /// The router's address, with the subnet's length.
    pub gateway: IpNet,
    /// First and last addresses of what OVN must not hand out.
    pub excluded: Vec<(Ipv4Addr, Ipv4Addr)>,
}

impl Segment {
    /// OVN makes an IPv6 address from a prefix of this length and the port's MAC.
    pub const IPV6_PREFIX: u8 = 64;

    pub fn subnet(&self) -> IpNet {
        self.gateway.trunc()
    }

    /// Its rows for people, each as a title and lines.
    pub fn outline(&self, router: &str) -> [(String, Vec<String>); 3] {
        let Self { switch, router_port, gateway, .. } = self;
        let keys = self.allocation().into_iter().chain([(Switch::GATEWAY, gateway.to_string())]);
        [
            (format!("{} {switch}", Switch::TABLE), keys.map(|(key, value)| format!("{key} {value}")).collect()),
            (format!("{} {}", SwitchPort::TABLE, self.peer()), vec![format!("router-port {router_port}")]),
            (format!("{} {router_port} on {router}", RouterPort::TABLE), vec![format!("networks {gateway}")]),
        ]
    }

    /// The keys of `other_config` by which ovn-northd hands out addresses.
    pub(super) fn allocation(&self) -> Vec<(&'static str, String)> {
        match self.subnet() {
            IpNet::V4(subnet) => {
                let range = |(first, last): &(_, _)| {
                    if first == last { format!("{first}") } else { format!("{first}..{last}") }
                };
                let excluded = self.excluded.iter().map(range).collect::<Vec<_>>().join(" ");
                let keys = [("subnet", subnet.to_string()), ("exclude_ips", excluded)];
                keys.into_iter().filter(|(_, value)| !value.is_empty()).collect()
            }
            IpNet::V6(subnet) if subnet.prefix_len() <= Segment::IPV6_PREFIX => {
                vec![("ipv6_prefix", subnet.network().to_string())]
            }
            IpNet::V6(_) => Vec::new(),
        }
    }

    pub(super) fn peer(&self) -> String {
        format!("{}{}", SwitchPort::PEER, self.switch)
    }
}

/// What should become of one owner's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Intent {
    Keep {
        router: String,
        segments: Vec<Segment>,
    },
    Remove {
        /// Unmarked rows that match these go too.
        unmarked: Vec<Segment>,
        /// Whether a switch goes while ports are attached to it.
        force: bool,
    },
}
