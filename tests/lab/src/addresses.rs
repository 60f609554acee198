//! The lab's fixed names and addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The outside host.
pub const OUTSIDE_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 7));
pub const OUTSIDE_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 2, 0, 0, 0, 0, 7));
/// More addresses of the outside host, to tell destinations apart.
pub const ELSEWHERE_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 200));
pub const ELSEWHERE_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 3, 0, 0, 0, 0, 7));
/// The TCP and UDP port of every echo server.
pub const ECHO_PORT: u16 = 8080;

pub const API_SERVER: &str = "https://192.0.2.10:6443";
pub const NORTHBOUND: &str = "tcp:[192.0.2.10]:6641";
pub const DEFAULT_VPC: &str = "ovn-cluster";
pub const DEFAULT_SUBNET: &str = "ovn-default";
pub const BUSYBOX: &str = "lab.local/busybox:1";
/// Postern's Helm release, and its namespace.
pub const RELEASE: &str = "postern";
pub const RELEASE_NAMESPACE: &str = "postern-system";
/// Selects the controller's pods, among the gateways' in that namespace.
pub const CONTROLLERS: &str = "app.kubernetes.io/name=postern";

pub const NODES: [Host; 3] =
    [Host { name: "node1", number: 11 }, Host { name: "node2", number: 12 }, Host { name: "node3", number: 13 }];
/// Runs the Kubernetes and OVN control planes, and hosts the stand-in's BFD ports. It is not a Kubernetes node.
pub const CONTROL: Host = Host { name: "control", number: 10 };

/// A machine on the nodes' network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: &'static str,
    /// The last part of each of its addresses.
    pub(crate) number: u8,
}

impl Host {
    pub fn node(name: &str) -> Option<Self> {
        NODES.into_iter().find(|node| node.name == name)
    }

    pub fn v4(self) -> IpAddr {
        Ipv4Addr::new(192, 0, 2, self.number).into()
    }

    pub fn v6(self) -> IpAddr {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, self.number.into()).into()
    }

    /// Its address in the family of `other`.
    pub fn address_like(self, other: IpAddr) -> IpAddr {
        if other.is_ipv4() { self.v4() } else { self.v6() }
    }

    /// Its addresses on the switch that joins the nodes to the default VPC.
    pub(crate) fn join(self) -> [IpAddr; 2] {
        let v6 = Ipv6Addr::new(0xfd00, 0x100, 0x64, 0, 0, 0, 0, self.number.into());
        [Ipv4Addr::new(100, 64, 0, self.number).into(), v6.into()]
    }

    pub(crate) fn join_mac(self) -> String {
        format!("02:00:64:40:00:{:02x}", self.number)
    }
}
