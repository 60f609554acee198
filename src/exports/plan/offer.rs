//! What an export offers to other clusters, if anything.

use std::collections::BTreeSet;

use super::{names::Names, pods::Selection};
use crate::{
    api::{
        Cluster, Key, Selector,
        views::{DiscoveryEndpoint, DiscoveryPort, ExportConfigSpec, ExportSpec, ExportedPod, ServiceExport, Slice},
    },
    exports::admit,
};

const INGRESS_PORT: i64 = 8080;

pub struct Offer<'a> {
    pub names: Names<'a>,
    pub spec: &'a ExportSpec,
    pub slice: &'a Slice,
    pub selection: Selection,
    pub pods: BTreeSet<ExportedPod>,
}

/// Why an export offers nothing.
#[derive(Debug)]
pub enum Obstacle {
    Invalid(String),
    NoSlice,
    NotOnboarded,
    /// What the slice wants is not known, so whatever is published stays.
    SliceUnknown,
}

impl<'a> Offer<'a> {
    pub fn new(names: Names<'a>, export: &'a ServiceExport, cluster: &'a Cluster) -> Result<Self, Obstacle> {
        let (spec, namespace) = (&export.spec, &names.export.namespace);
        let errors: Vec<_> = admit::shape(export).errors().map(ToString::to_string).collect();
        let (Some(selector), []) = (spec.selector.as_ref().map(Selector::from), &*errors) else {
            return Err(Obstacle::Invalid(errors.join("; ")));
        };
        let key = Key::new(Slice::NAMESPACE, &spec.slice);
        let slice = match cluster.slices.get(&key) {
            Some(slice) if slice.configured => slice,
            None if !cluster.slices.undecodable.contains_key(&key) => return Err(Obstacle::NoSlice),
            _ => return Err(Obstacle::SliceUnknown),
        };
        if !admit::is_onboarded(namespace, &spec.slice, slice) {
            return Err(Obstacle::NotOnboarded);
        }
        let selection = Selection::new(export, &selector, slice, cluster);
        let pods = selection.0.iter().filter_map(|(name, verdict)| {
            let (pod_ip, nsm_ip) = verdict.ok().map(|it| (it.pod.to_string(), it.nsm.to_string()))?;
            Some(ExportedPod { pod_ip, name: name.clone(), nsm_ip, dns_name: names.pod(name) })
        });
        Ok(Self { names, spec, slice, pods: pods.collect(), selection })
    }

    /// A bad alias that slipped past admission is left out, and does not take the service down.
    pub fn aliases(&self) -> BTreeSet<String> {
        self.spec.aliases.iter().filter(|alias| admit::alias(alias).is_ok()).cloned().collect()
    }

    pub fn on_hub(&self) -> ExportConfigSpec {
        let Names { export, cluster } = self.names;
        let endpoint = |pod_name, nsm_ip: &str, dns_name, port| DiscoveryEndpoint {
            pod_name,
            cluster: cluster.into(),
            nsm_ip: nsm_ip.into(),
            dns_name,
            port,
        };
        let endpoints = if self.slice.ingress {
            let name = || format!("{}-ingress", self.names.virtual_service());
            let pod = self.slice.ingress_pod.iter();
            pod.map(|pod| endpoint(name(), &pod.nsm_ip, self.names.ingress(), INGRESS_PORT)).collect()
        } else {
            let port = self.spec.ports.first().map_or(0, |port| port.container_port);
            self.pods.iter().map(|pod| endpoint(pod.name.clone(), &pod.nsm_ip, pod.dns_name.clone(), port)).collect()
        };
        let ports = self.spec.ports.iter().map(|port| DiscoveryPort {
            name: port.name.clone(),
            port: port.container_port,
            protocol: port.protocol.clone(),
            service_port: port.service_port,
            service_protocol: port.service_protocol.clone(),
        });
        ExportConfigSpec {
            service_name: export.name.clone(),
            service_namespace: export.namespace.clone(),
            slice_name: self.spec.slice.clone(),
            source_cluster: cluster.into(),
            aliases: self.aliases(),
            service_discovery_ports: ports.collect(),
            service_discovery_endpoints: endpoints,
        }
    }
}
