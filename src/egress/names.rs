//! The names of what a gateway owns. They are stored in OVN and in the cluster, so they must never change.

use std::net::IpAddr;

use crate::{
    api::{
        Key,
        gateway::{LABEL, NAMESPACE_LABEL},
        hash,
        net::Family,
    },
    ovn::protocol,
};

/// The role of the port group of the pods in a CIDR source that is only a part of a subnet.
pub const IN_CIDRS: &str = "in_cidrs";

/// The namespace and name of the Service that pods ask by default. Its pods have the name as their label `k8s-app`.
pub const CLUSTER_DNS: (&str, &str) = ("kube-system", "kube-dns");

/// The label on a gateway's Deployment and budget by which they are known as Postern's.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "postern");

/// The name of a gateway's Deployment and budget. It leaves room for a ReplicaSet's suffix. The hash keeps `a-b/c` apart
/// from `a/b-c`, and is long enough that nobody can search for a name that takes another's.
pub fn workload(prefix: &str, gateway: &Key) -> String {
    let words = format!("{prefix}{}-{}", gateway.namespace, gateway.name);
    format!(
        "{}-{}",
        words[..words.floor_char_boundary(220)].trim_end_matches(['.', '-']),
        hash(&gateway.to_string(), 10)
    )
}

/// The labels that select a gateway's pods.
pub fn pod_labels(gateway: &Key) -> [(&'static str, String); 2] {
    [(LABEL, label(&gateway.name)), (NAMESPACE_LABEL, gateway.namespace.clone())]
}

/// The name of the Vip that reserves these addresses.
pub fn vip(gateway: &Key, subnet: &str, addresses: &str) -> String {
    format!("postern-{}", hash(&format!("{gateway} {subnet} {addresses}"), 10))
}

/// The name of the `ConfigMap` of the chart's hook against abandoning gateways.
pub fn removal(release: &str) -> String {
    format!("{release}-removal")
}

/// The value of the gateway label.
pub fn label(gateway: &str) -> String {
    if gateway.len() <= 63 {
        return gateway.into();
    }
    format!("{}-{}", gateway[..gateway.floor_char_boundary(52)].trim_end_matches(['.', '-']), hash(gateway, 5))
}

/// The names of a gateway's address sets and port groups. The hash is long enough that nobody can pick a gateway
/// name which collides with another tenant's.
pub struct RowNames(String);

impl RowNames {
    pub fn of(gateway: &Key) -> Self {
        Self(format!("postern.{}", hash(&gateway.to_string(), 10)))
    }

    pub fn sources(&self, family: Family) -> String {
        self.set("sources", family)
    }

    pub fn destinations(&self, family: Family) -> String {
        self.set("destinations", family)
    }

    /// The destinations that a filter lists by address.
    pub fn listed(&self, family: Family) -> String {
        self.set("listed", family)
    }

    /// The destinations that are neither in the VPC nor nodes.
    pub fn outside(&self, family: Family) -> String {
        self.set("outside", family)
    }

    pub fn untranslated(&self, family: Family) -> String {
        self.set("untranslated", family)
    }

    /// The ranges of the subnets that are sources as a whole.
    pub fn source_subnets(&self, family: Family) -> String {
        self.set("source_subnets", family)
    }

    /// The ranges of all subnets of the VPC.
    pub fn vpc(&self, family: Family) -> String {
        self.set("vpc", family)
    }

    fn set(&self, role: &str, family: Family) -> String {
        format!("{}.{role}.{}", self.0, protocol(family))
    }

    /// A port group with a role other than holding selected pods.
    pub fn group(&self, role: &str) -> String {
        format!("{}.{role}", self.0)
    }

    pub fn pods(&self) -> String {
        format!("{}.pods", self.0)
    }

    /// Whether the members of this port group follow the sources' pods, one by one.
    pub fn holds_sources(&self, group: &str) -> bool {
        group.starts_with(&self.pods()) || group == self.group(IN_CIDRS)
    }

    /// The selected pods that leave by the replica with the external address `exit`.
    pub fn pods_of(&self, exit: IpAddr) -> String {
        format!("{}.pods.{}", self.0, exit.to_string().replace(':', "_"))
    }
}

/// kube-ovn's name for the port of a pod, or of a KubeVirt machine, on the pod network.
pub fn port(name: &str, namespace: &str) -> String {
    format!("{name}.{namespace}")
}

/// kube-ovn's name for a router's port on a subnet.
pub fn router_port(router: &str, subnet: &str) -> String {
    format!("{router}-{subnet}")
}

/// kube-ovn's name for a pod's port on the attachment `namespace/name`.
pub fn attached_port(pod: &Key, attachment: &str) -> String {
    let (namespace, name) = attachment.split_once('/').unwrap_or((&pod.namespace, attachment));
    format!("{}.{name}.{namespace}.ovn", port(&pod.name, &pod.namespace))
}

/// The pods whose port may have this name. Pod names can hold dots, so there can be two.
pub fn pods_of_port(port: &str) -> impl Iterator<Item = Key> {
    let attached = port.strip_suffix(".ovn").and_then(|rest| rest.rsplitn(3, '.').nth(2));
    let key = |port: &str| port.rsplit_once('.').map(|(name, namespace)| Key::new(namespace, name));
    [Some(port), attached].into_iter().flatten().filter_map(key)
}

/// kube-ovn's name for the port group of the pods that a NetworkPolicy selects.
pub fn network_policy_group(Key { namespace, name }: &Key) -> String {
    let prefix = if name.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "np" };
    format!("{prefix}{name}.{namespace}").replace('-', ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_names_stay_as_they_are() {
        let names = RowNames::of(&Key::new("shop", "payments"));
        assert_eq!(names.sources(Family::V4), "postern.44d46151454daa45986c.sources.ip4");
        assert_eq!(names.pods_of("2001:db8::a".parse().unwrap()), "postern.44d46151454daa45986c.pods.2001_db8__a");
        assert_eq!(workload("eu-", &Key::new("shop", "payments")), "eu-shop-payments-44d46151454daa45986c");
    }

    #[test]
    fn long_names_that_differ_only_at_the_end_stay_valid_and_apart() {
        let long = |last: char| format!("{}.{}{last}", "a".repeat(51), "b".repeat(200));
        assert_ne!(label(&long('x')), label(&long('y')));
        let workload = |namespace, name: &str| workload("", &Key::new(namespace, name));
        assert_ne!(workload("a", &long('x')), workload("a", &long('y')));
        assert_ne!(workload("a-b", "c"), workload("a", "b-c"));
        assert!(label(&long('x')).len() <= 63 && !label(&long('x')).contains(".-"));
        assert_eq!(workload("a", &long('x')).len(), 241);
    }

    #[test]
    fn a_port_leads_back_to_its_pod() {
        let pod = Key::new("shop", "api.v2");
        for port in [port(&pod.name, &pod.namespace), attached_port(&pod, "kube-system/inside")] {
            assert!(pods_of_port(&port).any(|key| key == pod), "{port}");
        }
    }
}
