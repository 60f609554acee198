//! Follows a pod's packets through the rendered rows.

use std::net::IpAddr;

use agent::{buckets::winner, settings::Filter};
use serde::Serialize;

use super::{ClusterPlan, Question, Region, Sender, reasons};
use crate::{
    api::{
        Cluster, Key,
        net::{Family, NetSet},
    },
    egress::{
        assign::Replica,
        index::{Block, Blocker, Outbound},
        names,
        render::{HOLDER, LOCAL, OWN},
    },
    ovn::{Candidate, OvnView, Packet, last_byte},
};

/// The destinations that one gateway takes.
#[derive(Clone)]
pub struct Share {
    pub gateway: Key,
    pub destinations: Region,
    /// The source that matches.
    pub source: String,
    /// None if the traffic is dropped.
    pub carriers: Vec<Carrier>,
    /// How the carriers were chosen, or why there is none.
    pub choice: String,
    /// Whether it reaches a replica, and is dropped there.
    pub is_denied: bool,
}

#[derive(Clone, Serialize)]
pub struct Carrier {
    pub pod: String,
    pub node: String,
    /// The source address that the outside sees.
    pub address: IpAddr,
}

impl Carrier {
    /// The replica that holds the egress addresses `held`, with the one of them that `source` leaves with.
    pub(super) fn holder(pod: &str, node: &str, held: &[IpAddr], source: IpAddr) -> Option<Self> {
        Some(Self { pod: pod.into(), node: node.into(), address: egress_address(source, held)? })
    }
}

/// The one of a gateway's egress addresses that its agents translate `source` to.
pub(super) fn egress_address(source: IpAddr, all: &[IpAddr]) -> Option<IpAddr> {
    winner(last_byte(source), all.iter().copied().filter(|address| address.is_ipv4() == source.is_ipv4()))
}

#[derive(Default)]
pub struct Trace {
    pub shares: Vec<Share>,
    /// The destinations that no gateway takes.
    pub rest: Vec<Region>,
    /// What drops the traffic to those.
    pub rest_blocked: Option<String>,
    /// The gateways that select the pod and get none of its traffic, with the reason.
    pub losers: Vec<(Key, String)>,
    /// The gateways that do not select it, with the reason.
    pub unmatched: Vec<(Key, String)>,
}

impl Trace {
    pub(super) fn new(question: &Question) -> Self {
        Self { rest: vec![question.region.clone()], ..Self::default() }
    }

    /// Gives a gateway what is left of the destinations of `share`.
    pub(super) fn take(&mut self, share: &Share, filter: Option<&Filter>, question: &Question) {
        let (taken, filter) =
            (share.destinations.take_from(&mut self.rest), filter.filter(|_| !share.carriers.is_empty()));
        for (destinations, denial) in taken.iter().flat_map(|region| question.filtered(region.clone(), filter)) {
            let part = Share { destinations, ..share.clone() };
            self.shares.push(match denial {
                Some(choice) => Share { carriers: Vec::new(), choice, is_denied: true, ..part },
                None => part,
            });
        }
    }

    /// A gateway that takes some of these.
    pub(super) fn winner(&self, wanted: &Region) -> Option<&Key> {
        self.shares.iter().find(|won| won.destinations.intersection(wanted).is_some()).map(|won| &won.gateway)
    }

    /// Turns into drops what `block` finds to be dropped, on the way to a gateway or to the normal exit.
    pub(super) fn apply_blocks(&mut self, sender: &Sender, block: impl Fn(Option<&Key>, Outbound) -> Option<Block>) {
        let Sender { pod, port, address, .. } = *sender;
        let cause = |gateway: Option<&Key>, destinations: &NetSet| {
            let block = block(gateway, Outbound { pod, port, address, destinations });
            block.filter(|it| it.by != Blocker::AclAtSomeReplicas).map(|block| block.cause)
        };
        for share in self.shares.iter_mut().filter(|share| !share.carriers.is_empty()) {
            if let Some(cause) = cause(Some(&share.gateway), &share.destinations.addresses) {
                (share.carriers, share.choice) = (Vec::new(), cause);
            }
        }
        let rest: NetSet = self.rest.iter().flat_map(|region| region.addresses.networks()).copied().collect();
        self.rest_blocked = (!rest.is_empty()).then(|| cause(None, &rest)).flatten();
    }
}

impl ClusterPlan {
    /// Follows the sender's packets, with the replicas and their sessions as they are now.
    pub fn trace(&self, sender: &Sender, question: &Question, cluster: &Cluster, ovn: &dyn OvnView) -> Trace {
        let router = cluster.vpcs.named(sender.vpc).map_or("", |vpc| &vpc.router);
        let node_group = cluster.nodes.named(sender.node).and_then(|node| node.port_group.as_deref());
        let inport = &names::router_port(router, sender.subnet);
        let candidates =
            Packet { source: sender.address, port: sender.port, node_group, router, inport }.candidates(&self.rows);
        let mut trace = Trace::new(question);
        let matched = |it: &Candidate| Region::new(it.destinations.iter().copied().collect(), it.ports());
        for candidate in &candidates {
            let sessions = &self.rows[candidate.owner].bfd;
            // OVN uses a next hop that has lost its session.
            let is_up = |hop| sessions.iter().all(|it| it.dst_ip != hop || ovn.is_session_up(&it.logical_port, hop));
            if let Some(hops) = candidate.usable_hops(is_up) {
                let filter = self.index.gateways[candidate.owner].spec().and_then(|spec| spec.filter.as_ref());
                trace.take(&self.share(candidate, &hops, matched(candidate), sender, cluster), filter, question);
            }
        }
        let input = self.index.blocked_input(cluster, ovn);
        trace.apply_blocks(sender, |gateway, outbound| {
            let destinations = &self.index.topology.outside(router, outbound.destinations);
            let outbound = Some(Outbound { destinations, ..outbound }).filter(|_| !destinations.is_empty())?;
            match gateway {
                Some(key) => outbound.block(&input.receivers(&self.index.gateways[key]), cluster, ovn),
                None => outbound.block_at_source(cluster, ovn),
            }
        });
        for (gateway, traffic) in self.by_rank(sender) {
            let key = &gateway.key;
            let in_rows = candidates.iter().find(|it| it.owner == key).map(matched);
            match in_rows.or_else(|| traffic.map(|it| Region::new(it.destinations.clone(), it.ports.clone()))) {
                _ if trace.shares.iter().any(|share| share.gateway == *key) => {}
                Some(wanted) => {
                    let reason = match question.region.intersection(&wanted) {
                        Some(wanted) => reasons::loss(self, gateway, trace.winner(&wanted), sender),
                        None => reasons::OTHER_DESTINATIONS.into(),
                    };
                    trace.losers.push((key.clone(), reason));
                }
                None => trace.unmatched.push((key.clone(), reasons::mismatch(self, gateway, sender, cluster))),
            }
        }
        trace
    }

    fn share(
        &self,
        candidate: &Candidate,
        hops: &[IpAddr],
        destinations: Region,
        sender: &Sender,
        cluster: &Cluster,
    ) -> Share {
        let (gateway, family) = (&self.index.gateways[candidate.owner], Family::of(sender.address));
        let (replicas, traffic) = (&self.plans[candidate.owner].replicas, gateway.traffic.as_ref().ok());
        let untranslated = traffic.is_some_and(|traffic| traffic.untranslated.contains(sender.address));
        let next_hops = || replicas.iter().filter(|it| it.internal.iter().any(|hop| hops.contains(hop)));
        let has_holder = !untranslated && next_hops().any(|replica| replica.pod.elects);
        let carriers: Vec<Carrier> = if has_holder {
            let holder = self.plans[candidate.owner].holder();
            Vec::from_iter(holder.and_then(|it| Carrier::holder(&it.key.name, &it.pod.node, &it.held, sender.address)))
        } else {
            let carrier = |replica: &Replica| {
                let exit = replica.external.iter().copied().find(|exit| Family::of(*exit) == family)?;
                let address = if untranslated { sender.address } else { exit };
                Some(Carrier { pod: replica.key.name.clone(), node: replica.pod.node.clone(), address })
            };
            next_hops().filter_map(carrier).collect()
        };
        let carrying = replicas
            .iter()
            .filter(|it| it.hops.iter().any(|hop| hop.carries && Family::of(hop.address) == family))
            .count();
        let choice = match candidate.policy.name.split('.').next() {
            _ if hops.is_empty() => format!("no replica carries {family} traffic"),
            _ if has_holder => if carriers.is_empty() { reasons::NO_HOLDER } else { reasons::HOLDER }.into(),
            _ if carriers.is_empty() => format!("its rows still lead to {}, which is no replica's address", hops[0]),
            Some(LOCAL) => reasons::LOCAL.into(),
            _ if carrying <= 1 && carriers.len() == 1 => reasons::ONLY.into(),
            Some(HOLDER) => reasons::HOLDER.into(),
            Some(OWN) => reasons::own_of(carrying),
            _ => reasons::ECMP.into(),
        };
        Share {
            gateway: candidate.owner.clone(),
            destinations,
            source: reasons::source(gateway, sender, cluster),
            carriers,
            choice,
            is_denied: false,
        }
    }
}
