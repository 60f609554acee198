//! What planning reads from OVN.

use std::net::IpAddr;

use crate::{
    api::Key,
    ovn::{Northbound, OwnerKey, RouterPort, Rows},
};

/// A pod's switch port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    pub addresses: Vec<IpAddr>,
    /// The name of its Subnet.
    pub switch: String,
    /// The `namespace/name` that kube-ovn made it for.
    pub pod: Option<String>,
}

/// The northbound database, or a picture of it where there is no access.
pub trait Fabric {
    fn port(&self, name: &str) -> Option<Port>;
    fn session_up(&self, port: &str, peer: IpAddr) -> bool;
    /// The rows that a gateway has now.
    fn rows(&self, gateway: &Key) -> Option<Rows>;
    /// The gateways that have rows.
    fn owners(&self) -> Vec<Key>;

    /// Without OVN, a port that kube-ovn has reported is taken to exist.
    fn router_port(&self, _name: &str) -> Option<RouterPort> {
        Some(RouterPort::default())
    }

    /// The names of a switch's ports that lead to routers. Without OVN, the one that kube-ovn makes.
    fn ports_to_routers(&self, switch: &str, router: &str) -> Vec<String> {
        vec![format!("{switch}-{router}")]
    }
}

impl Fabric for Northbound {
    fn port(&self, name: &str) -> Option<Port> {
        let port = Northbound::port(self, name)?;
        Some(Port { addresses: port.addresses, switch: port.switch, pod: port.pod })
    }

    fn session_up(&self, port: &str, peer: IpAddr) -> bool {
        self.bfd_up(port, peer)
    }

    fn rows(&self, gateway: &Key) -> Option<Rows> {
        Northbound::rows(self, &gateway.into())
    }

    fn owners(&self) -> Vec<Key> {
        Northbound::owners(self).iter().map(|owner| (&owner.key).into()).collect()
    }

    fn router_port(&self, name: &str) -> Option<RouterPort> {
        Northbound::router_port(self, name)
    }

    fn ports_to_routers(&self, switch: &str, _: &str) -> Vec<String> {
        Northbound::ports_to_routers(self, switch)
    }
}

impl From<&Key> for OwnerKey {
    fn from(key: &Key) -> Self {
        Self { namespace: key.namespace.clone(), name: key.name.clone() }
    }
}

impl From<&OwnerKey> for Key {
    fn from(key: &OwnerKey) -> Self {
        Self::new(&key.namespace, &key.name)
    }
}
