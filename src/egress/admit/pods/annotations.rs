//! The addresses that a pod's annotations name, read as kube-ovn reads them.

use std::{collections::BTreeSet, net::IpAddr};

use serde_json::Value;

use crate::api::{Cluster, views::NETWORKS};

/// What stands between the provider and the name in the key of one of kube-ovn's annotations.
const DOMAIN: &str = ".kubernetes.io/";

/// The addresses that one annotation names on one of the pod's networks.
pub(super) struct Mention<'a> {
    pub annotation: &'a str,
    pub addresses: BTreeSet<IpAddr>,
    /// Whether the pod has these addresses, and does not just ask for them.
    pub allocated: bool,
    /// The network's provider. Where only its attachment is named, there is one for each kind that it may be.
    providers: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Annotations<'a> {
    all: &'a Value,
    namespace: &'a str,
}

impl<'a> Annotations<'a> {
    pub fn of(pod: &'a Value, namespace: &'a str) -> Self {
        Self { all: &pod["metadata"]["annotations"], namespace }
    }

    pub fn mentions(self) -> Vec<Mention<'a>> {
        let mut mentions = Vec::new();
        for (key, value) in self.all.as_object().into_iter().flatten() {
            let text = value.as_str().unwrap_or_default();
            if NETWORKS.contains(&key.as_str()) {
                let networks: Vec<Value> = serde_json::from_str(text).unwrap_or_default();
                mentions.extend(networks.iter().map(|network| self.in_network(key, network)));
            } else {
                mentions.extend(self.in_kube_ovns(key, text));
            }
        }
        mentions
    }

    /// Whether kube-ovn would take the mentioned addresses from the subnet `name`.
    pub fn is_on(self, mention: &Mention, name: &str, cluster: &Cluster) -> bool {
        mention.providers.iter().any(|provider| {
            let switch = self.get(provider, "logical_switch");
            // kube-ovn reads `logical_switch` only for OVN's own networks.
            let by_provider = cluster.subnets.named(name).is_some_and(|subnet| {
                belongs_to(provider, &subnet.provider) && (switch.is_empty() || !subnet.is_ovn())
            });
            let by_pool = || cluster.pools.named(self.get(provider, "ip_pool")).is_some_and(|it| it.subnet() == name);
            switch == name || by_provider || by_pool()
        })
    }

    fn get(self, provider: &str, name: &str) -> &'a str {
        self.all[format!("{provider}{DOMAIN}{name}")].as_str().unwrap_or_default()
    }

    fn in_kube_ovns(self, annotation: &'a str, text: &str) -> Option<Mention<'a>> {
        let (provider, name) = annotation.split_once(DOMAIN)?;
        let providers = match name {
            "ip_address" | "ip_pool" => vec![provider.to_owned()],
            _ => self.providers(provider, name.strip_prefix("ip_address.")?),
        };
        let allocated = name == "ip_address" && self.get(provider, "allocated") == "true";
        Some(Mention { annotation, addresses: addresses(text).collect(), allocated, providers })
    }

    /// kube-ovn copies `ips` into `ip_address` before it acts on them, so what is misread here is refused then.
    fn in_network(self, annotation: &'a str, network: &Value) -> Mention<'a> {
        // Go matches the names of JSON fields in any case.
        let field = |name: &str| network.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        let text = |name| field(name).and_then(|(_, value)| value.as_str()).unwrap_or_default();
        let ips = field("ips").and_then(|(_, ips)| ips.as_array()).into_iter().flatten().filter_map(Value::as_str);
        let namespace = Some(text("namespace")).filter(|name| !name.is_empty()).unwrap_or(self.namespace);
        let providers = self.providers(&format!("{}.{namespace}", text("name")), text("interface"));
        Mention { annotation, addresses: ips.flat_map(addresses).collect(), allocated: false, providers }
    }

    /// The providers that the attachment `<name>.<namespace>` has outside OVN, and in it.
    fn providers(self, attachment: &str, interface: &str) -> Vec<String> {
        // A pod that attaches one OVN network several times can choose a subnet for each interface.
        let own = format!("{attachment}.ovn.{interface}");
        let in_ovn = if self.get(&own, "logical_switch").is_empty() { format!("{attachment}.ovn") } else { own };
        vec![attachment.to_owned(), in_ovn]
    }
}

/// Whether a pod's provider is a subnet's, or is that with an interface's name added.
fn belongs_to(provider: &str, subnets: &str) -> bool {
    provider.strip_prefix(subnets).is_some_and(|rest| match rest.strip_prefix('.') {
        Some(added) => added.split('.').next() != Some("ovn"),
        None => rest.is_empty(),
    })
}

/// The addresses of a list, however it is separated. Go takes `::ffff:192.0.2.1` for the IPv4 address.
fn addresses(list: &str) -> impl Iterator<Item = IpAddr> {
    list.split([',', ';']).filter_map(|entry| {
        let address: IpAddr = entry.split('/').next()?.trim().parse().ok()?;
        Some(address.to_canonical())
    })
}
