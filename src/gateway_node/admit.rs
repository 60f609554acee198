//! What a Gateway may say, how many there may be, and who may write them.

use std::net::IpAddr;

use ipnet::Ipv4Net;
use serde_json::Value;

use crate::api::{Cluster, Findings, Key, review, syntax, views::AntreaGateway};

pub fn review(object: &Value, old: Option<&Value>, cluster: &Cluster) -> Findings {
    let creating = !old.is_some_and(Value::is_object);
    review::review(object, old, |gateway: &AntreaGateway| {
        let mut findings = Findings::default();
        for (field, text) in [("gatewayIP", &gateway.gateway_ip), ("internalIP", &gateway.internal_ip)] {
            if let Err(reason) = tunnel_end(text) {
                findings.error(field, reason);
            }
        }
        let range = &gateway.service_cidr;
        if !range.is_empty() && range.parse::<Ipv4Net>().is_err() {
            let message = format!("{} is not an IPv4 CIDR, such as 10.96.0.0/12", syntax::Quoted(range));
            findings.error("serviceCIDR", message);
        }
        let mut others = cluster.antrea_gateways.in_namespace(&gateway.metadata.namespace);
        if creating && let Some((other, _)) = others.find(|(key, _)| key.name != gateway.metadata.name) {
            let message = format!("Gateway {other} exists, and Antrea's agents use only one; delete that one first");
            findings.error("metadata.name", message);
        }
        findings
    })
}

/// An address at which a tunnel can end.
pub fn tunnel_end(text: &str) -> Result<IpAddr, String> {
    if text.is_empty() {
        return Err("an address is required".into());
    }
    let address = syntax::address(text)?;
    if address.is_ipv6() {
        return Err(format!("Antrea's tunnels between clusters carry only IPv4, and {address} is IPv6"));
    }
    if address.is_unspecified() || address.is_loopback() || address.is_multicast() {
        return Err(format!("no other machine can reach {address}; use an address of the node"));
    }
    Ok(address)
}

/// Refuses a `user` who is none of the service accounts in `writers`.
pub fn writer(user: &str, writers: &[Key]) -> Findings {
    let account = user.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':'));
    let mut findings = Findings::default();
    if !account.is_some_and(|(namespace, name)| writers.contains(&Key::new(namespace, name))) {
        let message = format!(
            "{} may not write Gateways, which follow the node annotation multicluster.antrea.io/gateway; annotate a \
             node, or add the service account to modules.gatewayNode.writers",
            syntax::Quoted(user)
        );
        findings.error("metadata", message);
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn gateway(name: &str, address: &str) -> Value {
        json!({
            "apiVersion": "multicluster.crd.antrea.io/v1alpha1", "kind": "Gateway",
            "metadata": {"namespace": "kube-system", "name": name},
            "gatewayIP": address, "internalIP": "10.0.0.1", "serviceCIDR": "10.96.0.0/12",
        })
    }

    fn errors(findings: &Findings) -> Vec<String> {
        findings.errors().map(ToString::to_string).collect()
    }

    #[test]
    fn every_bad_address_is_named() {
        let mut bad = gateway("a", "127.0.0.1");
        json_patch::merge(&mut bad, &json!({"internalIP": null, "serviceCIDR": "10.96.0.0"}));
        let wanted = [
            "gatewayIP: no other machine can reach 127.0.0.1; use an address of the node",
            "internalIP: an address is required",
            r#"serviceCIDR: "10.96.0.0" is not an IPv4 CIDR, such as 10.96.0.0/12"#,
        ];
        assert_eq!(errors(&review(&bad, None, &Cluster::default())), wanted);
        assert!(!review(&bad, Some(&bad), &Cluster::default()).has_errors());
    }

    #[test]
    fn ipv6_is_refused() {
        let mut bad = gateway("a", "2001:db8::1");
        bad["serviceCIDR"] = "fd00:96::/112".into();
        let errors = errors(&review(&bad, None, &Cluster::default()));
        assert!(errors[0].contains("carry only IPv4") && errors[1].contains("is not an IPv4 CIDR"), "{errors:?}");
    }

    #[test]
    fn a_second_gateway_is_refused_only_when_it_is_made() {
        let (mut cluster, second) = (Cluster::default(), gateway("b", "10.0.0.2"));
        cluster.insert_manifest(&gateway("a", "10.0.0.1")).unwrap();
        assert!(errors(&review(&second, None, &cluster))[0].contains("Gateway kube-system/a exists"));
        assert!(review(&second, Some(&second), &cluster).is_empty());
        assert!(review(&gateway("a", "10.0.0.1"), None, &cluster).is_empty());
    }

    #[test]
    fn a_writer_is_known_by_namespace_and_name() {
        let writers = [Key::new("kube-system", "antrea-agent")];
        assert!(writer("system:serviceaccount:kube-system:antrea-agent", &writers).is_empty());
        for user in ["system:serviceaccount:shop:antrea-agent", "kube-system:antrea-agent", "admin"] {
            assert!(errors(&writer(user, &writers))[0].contains("may not write Gateways"), "{user}");
        }
    }
}
