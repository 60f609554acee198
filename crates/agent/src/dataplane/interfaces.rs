//! Works out which interface is which side, from the addresses that they hold. Names mean nothing here.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use ipnet::IpNet;

use crate::Family;
use crate::settings::{Path, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Disabled,
    NoCarrier,
    Up,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub state: LinkState,
    /// `None` where the link is not Ethernet, or does not use ARP.
    pub mac: Option<[u8; 6]>,
}

/// Where IPv6 duplicate address detection stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detection {
    Passed,
    Running,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub link: Link,
    pub prefix: IpNet,
    /// Set by the CNI plugin, as opposed to learned from a router.
    pub permanent: bool,
    pub detection: Detection,
}

/// One side of the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub side: Side,
    pub address: Address,
}

/// Both sides, for one family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interfaces {
    pub internal: Port,
    pub external: Port,
}

impl Port {
    fn find(name: &str, side: Side, addresses: &[Address]) -> anyhow::Result<Self> {
        let address = addresses
            .iter()
            .filter(|address| side.network.contains(&address.prefix.addr()))
            // One network can contain another, and a router advertisement can add an address that nobody allow-listed.
            .min_by_key(|address| (!address.permanent, address.prefix.prefix_len() != side.network.prefix_len()))
            .with_context(|| {
                format!(
                    "the pod has no {name} interface: none has an address in {}; check that the subnet's provider \
                     names a NetworkAttachmentDefinition that Multus attaches",
                    side.network
                )
            })?;
        Ok(Self { side, address: address.clone() })
    }

    pub fn ip(&self) -> IpAddr {
        self.address.prefix.addr()
    }

    pub fn link(&self) -> &Link {
        &self.address.link
    }

    fn fault(&self, name: &str) -> Option<String> {
        match (self.link().state, self.address.detection) {
            (LinkState::Disabled, _) => Some(format!("the {name} interface {} is down", self.link().name)),
            (LinkState::NoCarrier, _) => Some(format!("the {name} interface {} has no carrier", self.link().name)),
            (LinkState::Up, Detection::Passed) => None,
            (LinkState::Up, _) => Some(format!("the {name} address {} is still tentative", self.ip())),
        }
    }
}

impl Interfaces {
    pub fn find(path: &Path, addresses: &[Address]) -> anyhow::Result<Self> {
        let internal = Port::find("internal", path.internal, addresses)?;
        let external = Port::find("external", path.external, addresses)?;
        ensure!(
            internal.link().index != external.link().index,
            "{} is on both the internal network {} and the external network {}; each needs an interface of its own",
            internal.link().name,
            path.internal.network,
            path.external.network
        );
        Ok(Self { internal, external })
    }

    pub fn family(&self) -> Family {
        Family::of(self.internal.ip())
    }

    /// What keeps packets from crossing for now.
    pub fn fault(&self) -> Option<String> {
        self.external.fault("external").or_else(|| self.internal.fault("internal"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(index: u32, prefix: &str) -> Address {
        let link = Link { index, name: format!("if{index}"), state: LinkState::Up, mac: None };
        Address { link, prefix: prefix.parse().unwrap(), permanent: true, detection: Detection::Passed }
    }

    fn path(internal: &str, external: &str) -> Path {
        let [internal, external] = [internal, external].map(|network| {
            let network: IpNet = network.parse().unwrap();
            Side { network, gateway: network.addr() }
        });
        Path { internal, external }
    }

    #[test]
    fn a_network_inside_the_other_is_told_apart_by_its_length() {
        let addresses = [address(1, "10.1.0.5/24"), address(2, "10.2.0.5/8")];
        let interfaces = Interfaces::find(&path("10.0.0.0/8", "10.1.0.0/24"), &addresses).unwrap();
        assert_eq!((interfaces.internal.link().index, interfaces.external.link().index), (2, 1));
    }

    #[test]
    fn an_autoconfigured_address_is_not_the_gateways() {
        let learned = Address { permanent: false, ..address(2, "2001:db8::abcd/64") };
        let addresses = [address(1, "fd00::5/112"), learned, address(2, "2001:db8::10/64")];
        let interfaces = Interfaces::find(&path("fd00::/112", "2001:db8::/64"), &addresses).unwrap();
        assert_eq!(interfaces.external.ip().to_string(), "2001:db8::10");
    }

    #[test]
    fn one_interface_cannot_be_both_sides() {
        let error = Interfaces::find(&path("10.0.0.0/8", "10.1.0.0/24"), &[address(1, "10.1.0.5/8")]).unwrap_err();
        assert!(error.to_string().starts_with("if1 is on both"), "{error}");
    }

    #[test]
    fn a_tentative_address_is_a_fault() {
        let tentative = Address { detection: Detection::Running, ..address(2, "2001:db8::10/64") };
        let interfaces =
            Interfaces::find(&path("fd00::/112", "2001:db8::/64"), &[address(1, "fd00::5/112"), tentative]);
        assert_eq!(interfaces.unwrap().fault().unwrap(), "the external address 2001:db8::10 is still tentative");
    }
}
