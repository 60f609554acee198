//! Services' cluster addresses, which OVN rewrites on a pod's switch. kube-proxy serves their other addresses.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::joined;
use super::transaction::{BALANCER, Wanted};
use crate::api::Json;

fn socket(address: &Value, port: &Value) -> Option<SocketAddr> {
    Some(SocketAddr::new(address.text().parse::<IpAddr>().ok()?, port.as_u64()?.try_into().ok()?))
}

/// The ready endpoints of one port of a Service.
fn backends(service: &Value, port: &Value, slices: &[Value]) -> Vec<SocketAddr> {
    let mut found = Vec::new();
    for slice in slices.iter().filter(|slice| {
        slice["metadata"]["namespace"] == service["metadata"]["namespace"]
            && slice["metadata"]["labels"]["kubernetes.io/service-name"] == service.name()
    }) {
        let Some(target) = slice["ports"].items().iter().find(|it| it["name"].text() == port["name"].text()) else {
            continue;
        };
        let ready = slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
        found.extend(ready.filter_map(|endpoint| socket(&endpoint["addresses"][0], &target["port"])));
    }
    found
}

impl Wanted {
    /// Adds a load balancer for each protocol, and returns their ids.
    pub fn balancers(&mut self, services: &[Value], slices: &[Value]) -> Vec<String> {
        let balancer = |protocol: &str| {
            let mut vips = BTreeMap::new();
            for service in services {
                let ports = service["spec"]["ports"].items().iter();
                for port in ports.filter(|port| port["protocol"].text().eq_ignore_ascii_case(protocol)) {
                    let backends = backends(service, port, slices);
                    for vip in service["spec"]["clusterIPs"].items().iter().filter_map(|ip| socket(ip, &port["port"])) {
                        let own = joined(backends.iter().filter(|backend| backend.is_ipv4() == vip.is_ipv4()), ",");
                        vips.extend((!own.is_empty()).then_some((vip.to_string(), own)));
                    }
                }
            }
            let (name, vips) = (format!("cluster-{protocol}-loadbalancer"), Vec::from_iter(vips));
            self.add(BALANCER, "", json!({"name": name, "protocol": protocol, "vips": ["map", vips]})).id.clone()
        };
        ["tcp", "udp"].map(balancer).into()
    }
}
