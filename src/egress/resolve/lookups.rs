//! Where the sources of a gateway with names look them up.

use std::{collections::BTreeSet, net::IpAddr};

use agent::settings::Resolver;

use super::{Reference, Topology};
use crate::{
    api::{
        Cluster, Key, Labels, View,
        net::{Family, Protocol},
        views::{Namespace, PolicyRule, Service},
    },
    egress::{
        names,
        problem::{Problem, Reason},
        spec::Spec,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookups {
    pub resolvers: Vec<Resolver>,
    /// The port group of each NetworkPolicy that lets its pods ask the pods behind a resolver's Service, and how.
    pub policies: BTreeSet<(String, IpAddr, Protocol)>,
    /// Why answers would pass the gateway by.
    pub fault: Option<Problem>,
    pub references: BTreeSet<Reference>,
}

/// A pod that answers for a Service.
struct Server<'a> {
    namespace: &'a str,
    labels: &'a Labels,
    address: Option<IpAddr>,
}

impl Lookups {
    /// Empty for a gateway without names. `namespace` is the gateway's.
    pub(super) fn new(spec: &Spec, (namespace, router): (&str, &str), cluster: &Cluster, topology: &Topology) -> Self {
        let mut lookups = Self::default();
        if spec.names().is_empty() {
            return lookups;
        }
        let (vpc, default) = (topology.vpc(router), Key::new(names::CLUSTER_DNS.0, names::CLUSTER_DNS.1));
        let of_default =
            || cluster.services.get(&default).map(|service| service.cluster_ips.clone()).unwrap_or_default();
        let addresses = if spec.resolvers.is_empty() { of_default() } else { spec.resolvers.clone() };
        let fix = "list in destinations.resolvers the address that its sources ask";
        let mut fault = addresses.is_empty().then(|| format!("there is no Service {default}; {fix}"));
        for address in addresses.iter().copied() {
            if vpc.ranges.contains(address) || vpc.is_default && topology.hosts.contains(address) {
                fault = Some(format!(
                    "queries to {address} cannot be sent to a gateway, as that is a pod's or a node's address; use a Service's"
                ));
            } else {
                lookups
                    .resolvers
                    .push(Resolver { address, is_outside: !topology.uncaptured(vpc.is_default).contains(address) });
            }
        }
        let services: Vec<_> = cluster
            .services
            .iter()
            .filter(|(_, it)| it.cluster_ips.iter().any(|own| addresses.contains(own)))
            .collect();
        let is_unused = |address: &&IpAddr| {
            cluster.service_cidrs.iter().any(|(_, range)| range.cidrs().iter().any(|it| it.contains(*address)))
                && !services.iter().any(|(_, service)| service.cluster_ips.contains(address))
        };
        if let Some(address) = addresses.iter().find(is_unused).filter(|_| vpc.is_default && cluster.services.synced) {
            fault = Some(format!("no Service has the address {address}; {fix}"));
        }
        lookups.fault = fault.map(|fault| Reason::NoResolver.because(format!("no name can be learnt: {fault}")));

        let is_confined = spec.ranges.is_empty() && spec.pods.iter().all(|it| it.selector.is_confined_to(namespace));
        lookups.references =
            [Reference::Object(Service::KIND, default), Reference::Policies(is_confined.then(|| namespace.into()))]
                .into();
        lookups.references.extend(addresses.iter().copied().map(Reference::ClusterIp));
        lookups.references.extend(services.iter().map(|(key, _)| Reference::Object(Service::KIND, (*key).clone())));
        for (key, service, selector) in
            services.into_iter().filter_map(|(key, it)| Some((key, it, it.dns_pods.as_deref()?)))
        {
            lookups.references.insert(Reference::Object(Namespace::KIND, Key::global(&key.namespace)));
            let server = Server::of(&key.namespace, selector, cluster);
            for (key, policy) in
                cluster.network_policies.iter().filter(|(key, _)| !is_confined || key.namespace == namespace)
            {
                let rules =
                    policy.egress.iter().flatten().filter(|it| server.is_allowed_by(it, &key.namespace, cluster));
                for protocol in rules.flat_map(|rule| &rule.dns) {
                    let own = service.cluster_ips.iter().filter(|address| addresses.contains(address));
                    lookups.policies.extend(own.map(|address| (names::network_policy_group(key), *address, *protocol)));
                }
            }
        }
        lookups
    }

    /// The resolvers in the cluster, whose queries OVN sends to the gateway only by rows of their own.
    pub fn inside(&self, family: Family) -> Vec<IpAddr> {
        let inside = self.resolvers.iter().filter(|resolver| !resolver.is_outside).map(|resolver| resolver.address);
        inside.filter(|address| Family::of(*address) == family).collect()
    }
}

impl<'a> Server<'a> {
    /// While no pod runs, one is taken to have only the labels that the Service selects.
    fn of(namespace: &'a str, selector: &'a Labels, cluster: &'a Cluster) -> Self {
        let mut pods = cluster.pods.in_namespace(namespace).map(|(_, pod)| pod);
        let pod = pods.find(|pod| selector.iter().all(|(name, value)| pod.labels.get(name) == Some(value)));
        Self { namespace, labels: pod.map_or(selector, |pod| &pod.labels), address: pod.and_then(|pod| pod.endpoint()) }
    }

    fn is_allowed_by(&self, rule: &PolicyRule, home: &str, cluster: &Cluster) -> bool {
        let labels = cluster.namespace_labels(self.namespace);
        let is_selected = rule.pods.iter().any(|(namespaces, pods)| {
            namespaces.as_ref().map_or(home == self.namespace, |it| it.matches(&labels)) && pods.matches(self.labels)
        });
        is_selected || self.address.is_some_and(|address| rule.networks.contains(address))
    }
}
