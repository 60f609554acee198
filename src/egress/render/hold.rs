//! What a held pod waits for.

use std::{net::IpAddr, sync::Arc};

use crate::{
    api::{Cluster, Key, gateway::INCARNATION_LABEL, views::Pod},
    egress::{
        admit::pods::title,
        index::{ClusterIndex, port_on, ports_of},
        resolve::Lifecycle,
    },
    ovn::OvnView,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Hold {
    /// No gateway can select it.
    Needless,
    /// These gateways select it, each by these ports, which must be in its rows.
    Rows(Vec<(Key, Vec<Arc<str>>)>),
    /// Until it has its ports, nothing tells which VPC it is in.
    NoPort,
    /// Its rows cannot be written yet: why, and the gateway that must change, if one must.
    Blocked(String, Option<Key>),
}

impl Hold {
    pub const NO_PORT: &str = "kube-ovn has not made its port yet";

    fn restored(namespace: &str) -> String {
        format!(
            "its namespace was restored from a backup, and not all of its gateways are back yet; Postern waits ten \
             minutes for them, or until an administrator runs `kubectl label namespace {namespace} {INCARNATION_LABEL}-`"
        )
    }

    pub fn of(key: &Key, pod: &Pod, index: &ClusterIndex, cluster: &Cluster, ovn: &dyn OvnView) -> Self {
        let Some(held) = pod.held().filter(|_| pod.live && index.replicas.gateway_of(key).is_none()) else {
            return Self::Needless;
        };
        let Some(namespace) = cluster.namespaces.named(&key.namespace) else {
            return Self::Blocked("Postern has not seen its namespace yet".into(), None);
        };
        if namespace.is_restored() {
            return Self::Blocked(Self::restored(&key.namespace), None);
        }
        let (mut selecting, mut has_ports) = (Vec::new(), false);
        for (name, sources) in index.held.gateways(&namespace.labels, &pod.labels) {
            let Some(gateway) = index.gateways.get(name) else { continue };
            let blocked =
                |why: &str| Self::Blocked(format!("{} {why}", title(name, &key.namespace)), Some(name.clone()));
            let is_covered = |addresses: &[IpAddr]| sources.iter().any(|source| source.covers(addresses));
            let router = gateway.traffic.as_ref().map_or("", |traffic| &traffic.router);
            let attached = held.attachments.iter().map(ToString::to_string);
            let attached = attached.filter(|it| index.topology.vpc(router).attachments.contains(it)).map(Some);
            let on_pod_network = (held.on_pod_network && !index.config.non_primary_cni).then_some(None);
            let mut addresses = Vec::new();
            for network in on_pod_network.into_iter().chain(attached) {
                // Until kube-ovn has seen this pod, a port of its name may be that of an earlier one.
                let port = port_on(network.as_deref(), key, pod, ovn).filter(|_| held.allocated);
                let Some((_, port)) = port.filter(|(_, port)| cluster.subnets.named(&port.switch).is_some()) else {
                    return Self::NoPort;
                };
                addresses.extend(port.addresses);
                has_ports = true;
            }
            if let Some(problem) = gateway.traffic.as_ref().err().filter(|_| is_covered(&addresses)) {
                return blocked(&format!("selects it, and is not in effect: {}", problem.message));
            }
            let ports = ports_of(key, pod, &router.into(), &index.topology, ovn);
            match ports.iter().filter(|it| is_covered(&it.addresses)).map(|it| it.port.clone()).collect::<Vec<_>>() {
                ports if ports.is_empty() => {}
                _ if gateway.lifecycle == Lifecycle::Paused => return blocked("selects it, and is paused"),
                ports => selecting.push((name.clone(), ports)),
            }
        }
        if has_ports || !selecting.is_empty() { Self::Rows(selecting) } else { Self::Needless }
    }
}
