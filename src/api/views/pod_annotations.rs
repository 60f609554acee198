//! The annotations of a pod that Postern reads. kube-ovn's keys begin with a provider, so they are no fixed fields.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use crate::api::{
    Key,
    gateway::{REPORT, SETTINGS},
};

/// With one of these, kube-ovn gives a pod of the default VPC a policy that outranks every gateway.
pub const OWN_ROUTES: [&str; 3] =
    ["ovn.kubernetes.io/north_gateway", "ovn.kubernetes.io/eip", "ovn.kubernetes.io/snat"];

/// Multus's annotations. In their JSON form, each network may have `ips`.
pub const NETWORKS: [&str; 2] = ["k8s.v1.cni.cncf.io/networks", "v1.multus-cni.io/default-network"];

#[derive(Default)]
pub(super) struct Annotations {
    pub addresses: String,
    pub machine: Option<Box<str>>,
    pub network_status: String,
    pub settings: String,
    pub report: String,
    /// Whether kube-ovn has made the pod's ports.
    pub allocated: bool,
    /// The one of [`OWN_ROUTES`] that is set.
    pub own_route: Option<&'static str>,
    /// Multus's annotations for further networks, and for one in place of the pod network.
    pub networks: String,
    pub default_network: String,
    /// Those by which kube-ovn is asked for, or tells, an address on an attachment.
    of_attachments: BTreeMap<String, Value>,
}

impl Annotations {
    /// Those that decide the addresses of its attachments, as a JSON object. `None` if it has no attachment.
    pub fn of_attachments(&self) -> Option<Box<str>> {
        let multus = NETWORKS.into_iter().zip([&self.networks, &self.default_network]).filter(|(_, it)| !it.is_empty());
        let mut all: BTreeMap<&str, Value> = multus.map(|(name, text)| (name, text.as_str().into())).collect();
        (!all.is_empty()).then(|| {
            all.extend(self.of_attachments.iter().map(|(name, value)| (name.as_str(), value.clone())));
            serde_json::json!(all).to_string().into()
        })
    }
}

fn is_about_an_attachments_address(key: &str) -> bool {
    key.split_once(".kubernetes.io/")
        .is_some_and(|(provider, name)| provider != "ovn" && (name.starts_with("ip_") || name == "logical_switch"))
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut all: A) -> Result<Self, A::Error> {
        while let Some(key) = all.next_key::<String>()? {
            match key.as_str() {
                "ovn.kubernetes.io/ip_address" => self.addresses = all.next_value()?,
                "ovn.kubernetes.io/virtualmachine" => self.machine = all.next_value()?,
                "k8s.v1.cni.cncf.io/network-status" => self.network_status = all.next_value()?,
                "k8s.v1.cni.cncf.io/networks" => self.networks = all.next_value()?,
                "v1.multus-cni.io/default-network" => self.default_network = all.next_value()?,
                SETTINGS => self.settings = all.next_value()?,
                REPORT => self.report = all.next_value()?,
                key if key.ends_with(".kubernetes.io/allocated") => {
                    self.allocated |= all.next_value::<Value>()? == "true";
                }
                key if OWN_ROUTES.contains(&key) => {
                    let is_set = all.next_value::<Value>()? != "";
                    self.own_route = self.own_route.or(OWN_ROUTES.into_iter().find(|it| is_set && *it == key));
                }
                name if is_about_an_attachments_address(name) => {
                    self.of_attachments.insert(name.into(), all.next_value()?);
                }
                _ => all.next_value().map(|IgnoredAny| ())?,
            }
        }
        Ok(self)
    }
}

/// The attachments that one of Multus's annotations names, as JSON or as a list of `[namespace/]name[@interface]`.
pub(super) fn attachments(text: &str, namespace: &str) -> Vec<Key> {
    #[derive(Deserialize)]
    struct Network {
        name: String,
        #[serde(default)]
        namespace: String,
    }
    let key = |given: &str, name: &str| Key::new(if given.is_empty() { namespace } else { given }, name);
    if let Ok(networks) = serde_json::from_str::<Vec<Network>>(text) {
        return networks.iter().map(|network| key(&network.namespace, &network.name)).collect();
    }
    let names = text.split(',').filter_map(|entry| entry.split('@').next()).map(str::trim);
    let split = |name: &str| name.split_once('/').map_or_else(|| key("", name), |(given, name)| key(given, name));
    names.filter(|name| !name.is_empty()).map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_of_multuss_forms_name_the_same_attachments() {
        let wanted = [Key::new("shop", "a"), Key::new("net", "b")];
        assert_eq!(attachments("a@eth1, net/b", "shop"), wanted);
        assert_eq!(attachments(r#"[{"name": "a"}, {"name": "b", "namespace": "net"}]"#, "shop"), wanted);
        assert_eq!(attachments("", "shop"), []);
    }
}
