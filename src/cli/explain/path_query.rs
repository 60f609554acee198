//! Works out a pod's paths from what was read. No I/O.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{
    answer::{Answer, Exit, Path},
    foreign::{self, Shadow},
    services,
    target::Target,
};
use crate::{
    api::{Cluster, Key, net::Family},
    cli::{destinations, output::some_of},
    egress::{
        Config,
        explain::{ClusterPlan, InferredOvn, Region, Sender, annotation},
    },
    input,
    ovn::{Northbound, OvnView},
};

#[derive(Clone, Copy)]
pub struct PathQuery<'a> {
    pub pod: &'a Value,
    pub to: &'a Target,
    pub cluster: &'a Cluster,
    /// Each node's name with each of its addresses, in the order that it lists them.
    pub nodes: &'a [(String, IpAddr)],
    /// The Subnets as the API server has them.
    pub subnets: &'a [Value],
    pub inferred: &'a InferredOvn,
    pub ovn: Option<&'a Northbound>,
    pub config: &'a Config,
}

impl PathQuery<'_> {
    pub fn answer(&self) -> anyhow::Result<Answer> {
        let (key, node) = (input::key(self.pod), self.pod["spec"]["nodeName"].as_str().unwrap_or("(none yet)"));
        let mut answer = Answer { pod: key.to_string(), node: node.into(), ..Answer::default() };
        let wanted = |address: &IpAddr| self.to.address.is_none_or(|to| to.is_ipv4() == address.is_ipv4());
        let target = self.to.address.map_or("anywhere outside".into(), |to| to.to_string());
        if self.pod["spec"]["hostNetwork"] == true {
            let own = self.nodes.iter().find(|(name, address)| name == node && wanted(address));
            let (_, address) =
                own.with_context(|| format!("{key} is on the network of a node with no such address"))?;
            let reason = "its node: the pod has hostNetwork, which no gateway can select".into();
            answer.paths.push(Path::plain(*address, target, Exit::Normal, vec![*address], reason));
            return Ok(answer);
        }
        ensure!(self.cluster.pods.get(&key).is_some_and(|pod| pod.live), "{key} has finished, and sends nothing");
        let plan = ClusterPlan::for_some_pods(self.config.clone(), self.cluster, self.view());
        answer.held = plan.held(&key, self.cluster, self.view());
        let port = self.inferred.port_of(&key).filter(|(_, port)| !port.addresses.is_empty());
        if answer.held.is_some() && port.is_none() {
            return Ok(answer);
        }
        let (port_name, port) =
            port.with_context(|| format!("kube-ovn has given {key} no address; see `kubectl describe pod`"))?;
        ensure!(port.addresses.iter().any(wanted), "{key} has no address of the family of {target}");
        let subnet = self.cluster.subnets.named(&port.switch);
        let subnet = subnet.with_context(|| format!("the pod's Subnet {} does not exist", port.switch))?;
        let vpc = subnet.vpc_or(&self.config.admit.cluster_router);

        for address in port.addresses.iter().copied().filter(wanted) {
            let sender = Sender { pod: &key, address, port: port_name, subnet: &port.switch, node, vpc };
            let endpoints = self.outside_endpoints(&plan, vpc);
            if let Some((service, endpoints)) = endpoints.filter(|_| plan.replica(&key).is_none()) {
                self.follow_service(&plan, &sender, (service, &endpoints), &mut answer);
            } else if let Some((exit, reason)) = self.to.address.and_then(|to| self.uncaptured(to, &plan, vpc)) {
                answer.paths.push(Path::plain(address, target.clone(), exit, Vec::new(), reason));
            } else if let Some((gateway, external)) = plan.replica(&key) {
                let own = external.iter().copied().filter(|it| it.is_ipv4() == address.is_ipv4()).collect();
                let reason = format!("its own external interface: it is a replica of {gateway}");
                answer.paths.push(Path::plain(address, target.clone(), Exit::Normal, own, reason));
            } else if subnet.routed {
                self.follow(&plan, &sender, &mut answer);
            } else {
                let reason =
                    format!("by Subnet {}'s own gateway, as its traffic does not pass the VPC's router", port.switch);
                answer.paths.push(Path::plain(address, target.clone(), Exit::Normal, Vec::new(), reason));
            }
        }
        let doubts = plan.gateways().filter(|key| answer.involves(key)).flat_map(|key| self.doubts(&plan, key));
        answer.notes = doubts.collect();
        let outdated = plan.outdated(vpc, self.cluster, self.view());
        if !outdated.is_empty() {
            let gateways = some_of(&outdated);
            let doubt =
                format!("this answer may be wrong, as OVN may hold older rows of {gateways}; see `postern status`");
            answer.notes.push(doubt);
        }
        Ok(answer)
    }

    fn view(&self) -> &dyn OvnView {
        self.ovn.map_or(self.inferred as &dyn OvnView, |ovn| ovn)
    }

    /// The Service that is asked about, if it has endpoints which a gateway could capture, and those endpoints.
    fn outside_endpoints(&self, plan: &ClusterPlan, vpc: &str) -> Option<(&Key, Vec<IpAddr>)> {
        let (service, mut endpoints) = services::behind(self.to.address?, self.cluster)?;
        endpoints.retain(|endpoint| self.uncaptured(*endpoint, plan, vpc).is_none());
        (!endpoints.is_empty()).then_some((service, endpoints))
    }

    fn follow_service(
        &self,
        plan: &ClusterPlan,
        sender: &Sender,
        (service, endpoints): (&Key, &[IpAddr]),
        answer: &mut Answer,
    ) {
        let subnet = sender.subnet;
        let rewritten_by_ovn = self.cluster.subnets.named(subnet).is_some_and(|subnet| subnet.load_balanced);
        for endpoint in endpoints {
            let first = answer.paths.len();
            if rewritten_by_ovn {
                PathQuery { to: &Target { address: Some(*endpoint), ..Target::default() }, ..*self }
                    .follow(plan, sender, answer);
            } else {
                let reason =
                    format!("by a node, whose proxy rewrites the address, as Subnet {subnet} has enableLb off");
                answer.paths.push(Path::plain(sender.address, String::new(), Exit::Normal, Vec::new(), reason));
            }
            for path in &mut answer.paths[first..] {
                path.to = format!("{endpoint}, an endpoint of Service {service} outside the cluster");
            }
        }
    }

    fn follow(&self, plan: &ClusterPlan, sender: &Sender, answer: &mut Answer) {
        let from = sender.address;
        let in_default_vpc = sender.vpc == self.config.admit.cluster_router;
        let outside = destinations::outside(Family::of(from), plan.topology(), in_default_vpc);
        for to in self.to.address.into_iter().filter(|_| in_default_vpc) {
            for (service, ports) in services::at(to, self.cluster) {
                let reason = format!("that is Service {service}, and no gateway captures traffic within the cluster");
                answer.paths.push(Path::plain(from, format!("{to} at {ports}"), Exit::Cluster, Vec::new(), reason));
            }
        }
        let (asked, describe) = (self.to.question(&outside), |part: &Region| self.to.describe(part, &outside));
        let mut trace = plan.trace(sender, &asked, self.cluster, self.view());
        let shadows = self.shadows(sender);
        if let Some(Shadow { by, .. }) = shadows.iter().find(|shadow| shadow.certain) {
            let reason = format!("by {by}, which outranks Postern's gateways");
            answer.paths.push(Path::plain(from, describe(&asked.region), Exit::Shadowed, Vec::new(), reason));
            trace.losers.extend(trace.shares.drain(..).map(|share| (share.gateway, format!("shadowed by {by}"))));
            trace.rest.clear();
        }
        answer.shadows.extend(shadows);
        let (seen_as, way) = self.normal_exit(sender);
        answer.add(from, trace, describe, (seen_as, format!("{way}, because no gateway takes this traffic")));
    }

    /// Why no gateway takes traffic to an address, whatever its spec says.
    fn uncaptured(&self, to: IpAddr, plan: &ClusterPlan, vpc: &str) -> Option<(Exit, String)> {
        let router = &self.config.admit.cluster_router;
        let subnet = self.cluster.subnets.iter().find(|(_, subnet)| {
            let holds = subnet.blocks.iter().any(|block| block.network.contains(&to));
            subnet.is_ovn() && subnet.vpc_or(router) == vpc && holds
        });
        let topology = plan.topology();
        let excluded = topology.uncaptured(vpc == router).contains(to);
        let is_api_server = self.cluster.api_servers().contains(&to);
        if subnet.is_none() && vpc != router && excluded && (is_api_server || !topology.reserved.contains(to)) {
            let reason = format!(
                "whatever routes VPC {vpc} has: {to} is the cluster's own, and gateways of custom VPCs carry traffic there \
                 only if the chart's tenancy.openToCustomVPCs lists it"
            );
            return Some((Exit::Normal, reason));
        }
        let node = self.nodes.iter().find(|(_, address)| *address == to && vpc == router);
        let place = (subnet.map(|(name, _)| format!("in Subnet {name}")))
            .or(node.map(|(name, _)| format!("the node {name}")))
            .or((excluded && is_api_server).then(|| "the API server".into()))
            .or(excluded.then(|| "a Service address, link-local, or in the chart's clusterCIDRs".into()))?;
        Some((Exit::Cluster, format!("{to} is {place}, and no gateway captures traffic within the cluster")))
    }

    /// The address and the way that kube-ovn gives traffic which no gateway takes.
    fn normal_exit(&self, sender: &Sender) -> (Option<IpAddr>, String) {
        let name = sender.subnet;
        let spec = self.subnets.iter().find(|subnet| subnet["metadata"]["name"] == name).map(|subnet| &subnet["spec"]);
        let spec = spec.unwrap_or(&Value::Null);
        if sender.vpc != self.config.admit.cluster_router {
            (None, format!("whatever routes VPC {} has", sender.vpc))
        } else if spec["natOutgoing"] != true {
            (Some(sender.address), format!("by Subnet {name}'s own exit, which has no natOutgoing"))
        } else if spec["gatewayType"] == "centralized" {
            (None, format!("by a gateway node of Subnet {name}"))
        } else {
            let same_family = |address: &IpAddr| address.is_ipv4() == sender.address.is_ipv4();
            let own = self.nodes.iter().find(|(node, address)| node == sender.node && same_family(address));
            (own.map(|(_, address)| *address), format!("by its node, {}", sender.node))
        }
    }

    fn shadows(&self, sender: &Sender) -> Vec<Shadow> {
        let theirs = foreign::gateways(sender, self.cluster, &self.config.admit.cluster_router);
        let mut shadows = Vec::new();
        if let Some((ovn, vpc)) = self.ovn.zip(self.cluster.vpcs.named(sender.vpc)) {
            let known = |name: &str| self.cluster.kube_ovn_gateways.iter().any(|(key, _)| key.to_string() == name);
            shadows = foreign::policies(&ovn.foreign_policies(&vpc.router), sender.address, self.to.address, known);
        }
        let north = annotation(self.pod, "north_gateway").map(|hop| format!("the pod's north_gateway, {hop}"));
        let named = north.into_iter().chain(theirs.iter().map(|key| format!("kube-ovn's gateway {key}")));
        shadows.extend(named.map(|by| Shadow { certain: true, by }));
        shadows
    }

    /// Why a gateway's traffic may not go as its spec says.
    fn doubts(&self, plan: &ClusterPlan, key: &Key) -> Vec<String> {
        let mut doubts = plan.obstacles(key);
        if let Some(gateway) = self.cluster.gateways.get(key) {
            let status =
                gateway.status.as_ref().filter(|it| Some(it.observed_generation) == gateway.metadata.generation);
            let unready =
                status.and_then(|it| it.conditions.iter().find(|it| it.kind == "Ready" && it.status != "True"));
            let unready = unready.filter(|it| !doubts.contains(&it.message));
            doubts.extend(status.is_none().then(|| "the controller has not acted on its latest spec yet".into()));
            doubts.extend(unready.map(|it| format!("not Ready: {}", it.message)));
        }
        if let Some((ovn, wanted)) = self.ovn.zip(plan.wanted_rows(key)) {
            // Only this pod was read, so port groups cannot be compared.
            let present = ovn.rows(key).unwrap_or_default();
            let wanted = wanted.clone().normalized();
            let names = |rows: &crate::ovn::Rows| rows.policies.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
            if present.address_sets != wanted.address_sets || names(&present) != names(&wanted) {
                doubts.push("its rows in OVN are not yet those shown here; see `postern status`".into());
            }
        }
        doubts.into_iter().map(|doubt| format!("{key}: {doubt}")).collect()
    }
}
