//! One gateway, with its replicas as they are now.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use super::{access, exemptions, lookups, policies, rows::RowBuilder, shares, source_subnets::SourceSubnets};
use crate::{
    api::{Cluster, Key, gateway::v2::WhenUnavailable, net::Family},
    egress::{
        assign::{Evidence, Hop, InternalPort, Replica, assign},
        index::{ClusterIndex, LOWEST, top_priority},
        names::{IN_CIDRS, RowNames},
        problem::{Problem, Reason},
        resolve::{Lifecycle, ResolvedGateway, ResolvedTraffic},
    },
    ovn::{Action, Members, OvnView, Owner, Rows},
};

/// What has become of a gateway's rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum OvnResult {
    /// Too early to say.
    #[default]
    Pending,
    /// They are in the northbound database, and on their way to the nodes.
    Committed,
    /// The nodes have them.
    Applied,
    /// They are in the northbound database, and ovn-northd has not been passing changes on.
    Stalled,
    /// OVN was reached, and they could not be written.
    Failed(String),
    /// OVN has been out of reach for a while.
    Unreachable(String),
}

impl OvnResult {
    pub fn is_committed(&self) -> bool {
        matches!(self, Self::Committed | Self::Applied | Self::Stalled)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub key: Key,
    /// `None` once it is gone.
    pub gateway: Option<Arc<ResolvedGateway>>,
    pub replicas: Vec<Replica>,
    /// The egress addresses that its agents may use.
    pub egress_ips: Vec<IpAddr>,
    pub served: bool,
}

/// All that rows take from a plan's replicas, so that most changes of a pod need no rendering.
#[derive(Debug, PartialEq, Eq)]
pub struct Routing(bool, Vec<ReplicaRouting>);

#[derive(Debug, PartialEq, Eq)]
struct ReplicaRouting {
    hops: Vec<Hop>,
    ports: Vec<InternalPort>,
    node_group: Option<String>,
    elects: bool,
    holds: bool,
    filters: bool,
    resolvers: Vec<IpAddr>,
}

impl Plan {
    /// The last two are those of [`Evidence`].
    pub fn new(
        key: &Key,
        index: &ClusterIndex,
        (cluster, ovn): (&Cluster, &dyn OvnView),
        unready_for: &dyn Fn(&str) -> Duration,
        down_for: &dyn Fn(IpAddr) -> Option<Duration>,
    ) -> Self {
        let gateway = index.gateways.get(key).cloned();
        let mut plan = Self { key: key.clone(), gateway, replicas: Vec::new(), egress_ips: Vec::new(), served: false };
        if let Some(gateway) = plan.gateway.as_ref().filter(|it| it.lifecycle != Lifecycle::Deleting) {
            let actions = &ovn.actions(key, LOWEST);
            plan.replicas = assign(
                gateway,
                index.replicas.pods_of(key),
                &Evidence { cluster, ovn, actions, unready_for, down_for },
            );
            if let Some(spec) = gateway.spec().filter(|_| gateway.withdrawn.is_none()) {
                // One that is in use stays so while its Vip is replaced.
                let is_usable = |address: &IpAddr| {
                    index.vips.is_reserved(key, &spec.external.subnet, *address, cluster)
                        || !gateway.reserved_ips.contains(address)
                            && gateway.sharing.holder.is_none()
                            && !index.has_other_holder(key, *address, cluster)
                        || plan.replicas.iter().any(|replica| replica.pod.told_addresses().contains(address))
                };
                plan.egress_ips = spec.egress_ips.iter().copied().filter(is_usable).collect();
            }
            // The status is written after the rows, so a crash can leave only the drop to tell.
            plan.served = plan.replicas.iter().any(Replica::carries)
                || cluster.gateways.get(key).and_then(|gateway| gateway.status.as_ref()).is_some_and(|old| old.served)
                || actions.contains(&Action::Drop);
        }
        plan
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.gateway.as_ref().map_or(Lifecycle::Deleting, |gateway| gateway.lifecycle)
    }

    pub fn owner(&self) -> Owner {
        Owner { key: self.key.clone(), uid: self.gateway.as_ref().map(|it| it.version.uid.clone()).unwrap_or_default() }
    }

    pub fn active_traffic(&self) -> Option<&ResolvedTraffic> {
        self.gateway.as_ref()?.active_traffic()
    }

    /// The replica that holds the egress addresses.
    pub fn holder(&self) -> Option<&Replica> {
        self.replicas.iter().find(|replica| !replica.held.is_empty())
    }

    pub fn routing(&self) -> Routing {
        let placed = self.replicas.iter().filter(|replica| !replica.hops.is_empty() || !replica.ports.is_empty());
        let routing = |replica: &Replica| ReplicaRouting {
            hops: replica.hops.clone(),
            ports: replica.ports.clone(),
            node_group: replica.node_group.clone().filter(|_| !replica.hops.is_empty()),
            elects: replica.pod.elects,
            holds: !replica.held.is_empty(),
            filters: replica.filters(),
            resolvers: replica.resolvers().into(),
        };
        Routing(self.served, placed.map(routing).collect())
    }

    /// Whether it drops what no replica takes.
    pub fn drops(&self, traffic: &ResolvedTraffic) -> bool {
        match traffic.when_unavailable {
            WhenUnavailable::DropFromCreation => true,
            WhenUnavailable::Drop => self.served,
            WhenUnavailable::Bypass => false,
        }
    }

    /// `None` leaves the present rows as they are.
    pub fn rows(&self, index: &ClusterIndex, ovn: &dyn OvnView) -> Option<Rows> {
        match self.lifecycle() {
            Lifecycle::Deleting => Some(Rows::default()),
            _ => Some(self.render(self.active_traffic()?, index, ovn)),
        }
    }

    /// The rows for `traffic`, whatever the gateway's lifecycle.
    pub fn render(&self, traffic: &ResolvedTraffic, index: &ClusterIndex, ovn: &dyn OvnView) -> Rows {
        let (key, band) = (&self.key, index.overlaps.band(&self.key));
        // At the lowest priority a drop closes the node's path, and takes nothing from a gateway that works.
        let outranks = self.served && !self.gateway.as_ref().is_some_and(|gateway| gateway.hands_over());
        let drop_priority = top_priority(band).filter(|_| outranks).map_or(LOWEST, |top| top - 3);
        let builder = RowBuilder {
            names: RowNames::of(key),
            pods: index.selected.of(key),
            in_cidrs: index.in_cidrs.has_matcher(key).then(|| index.in_cidrs.of(key)),
            replicas: &self.replicas,
            subnets: self.subnets(traffic, index),
            vpc: index.topology.vpc(&traffic.router),
            topology: &index.topology,
            band,
            drop_priority: self.drops(traffic).then_some(drop_priority),
            traffic,
            ovn,
        };
        let mut rows = Rows { router: traffic.router.clone(), ..Rows::default() };
        policies::write(&builder, &mut rows);
        access::protect_replicas(&builder, &mut rows);
        access::protect_sources(&builder, &mut rows);
        exemptions::replies(&builder, &mut rows);
        exemptions::services(&builder, &mut rows);
        lookups::write(&builder, &mut rows);
        rows
    }

    /// What [`rows`](Self::rows) would say of `ports`, at a cost that does not depend on the other pods.
    pub fn members(&self, ports: &BTreeSet<String>, index: &ClusterIndex) -> Members {
        let (Some(traffic), names) = (self.active_traffic(), RowNames::of(&self.key)) else { return Members::new() };
        let (selected, in_cidrs) = (index.selected.of(&self.key), index.in_cidrs.of(&self.key));
        let group =
            |is_member: &dyn Fn(&str) -> bool| ports.iter().map(|port| (port.clone(), is_member(port))).collect();
        let mut members = Members::from([
            (names.pods(), group(&|port| selected.port(port).is_some())),
            (names.group(IN_CIDRS), group(&|port| in_cidrs.port(port).is_some())),
        ]);
        for shares in shares::Shares::all(traffic, &self.replicas) {
            for exit in shares.exits.keys() {
                let is_member = |port: &str| selected.port(port).and_then(|pod| shares.exit_of(pod)) == Some(*exit);
                members.insert(names.pods_of(*exit), group(&is_member));
            }
        }
        members
    }

    /// Why some sources' traffic cannot get through, however well the replicas do.
    pub fn obstacle(&self, index: &ClusterIndex) -> Option<Problem> {
        let gateway = self.gateway.as_ref()?;
        let (traffic, spec) = self.active_traffic().zip(gateway.spec())?;
        // The first is the one that sources ask.
        let family = traffic.lookups.resolvers.first().map(|resolver| Family::of(resolver.address));
        let carries = |family: &Family| {
            gateway.networks.iter().flat_map(|it| &it.paths).any(|it| Family::of(it.internal.gateway) == *family)
        };
        let uncarried = family.filter(|family| gateway.networks.is_ok() && !carries(family)).map(|family| {
            Reason::NoResolver.because(format!(
                "no name can be learnt: its sources ask over {family}, which the gateway does not carry"
            ))
        });
        (self.subnets(traffic, index).obstacle(traffic, &spec.listed, index.topology.vpc(&traffic.router)))
            .or_else(|| traffic.lookups.fault.clone().or(uncarried))
            .or_else(|| traffic.bgp.clone()?.err())
    }

    fn subnets(&self, traffic: &ResolvedTraffic, index: &ClusterIndex) -> SourceSubnets {
        let named = self.gateway.as_ref().and_then(|gateway| gateway.spec()).map(|spec| &spec.internal.subnet);
        let internal = self.replicas.iter().flat_map(|replica| &replica.ports).map(|port| &port.subnet).chain(named);
        let of_pods = index.selected.of(&self.key).subnets().collect();
        SourceSubnets::new(traffic, index.topology.vpc(&traffic.router), &of_pods, internal.cloned().collect())
    }
}
