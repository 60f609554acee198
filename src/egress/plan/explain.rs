//! What the command line asks of a planner: where a pod's traffic goes, and why.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use serde::Serialize;

use super::{
    Config, Fabric, Hop, Plan, Planner, Replica, Stance, Topology, buckets, entry::Entry, route::Route, rows::BANDS,
};
use crate::{
    api::{
        Changes, Cluster, Key,
        gateway::v2::{Balancing, TrafficPolicy, WhenUnavailable},
        net::{Family, NetSet},
    },
    egress::spec::{Addresses, PodSource},
    ovn,
};

/// Every gateway of a cluster, planned once.
pub struct Survey {
    pub planner: Planner,
    pub plans: BTreeMap<Key, Plan>,
    /// The gateways, those that win an overlap first, each with the pods that its selectors choose.
    ranked: Vec<(Key, BTreeSet<Key>)>,
}

/// One address of a pod.
pub struct Sender<'a> {
    pub pod: &'a Key,
    pub address: IpAddr,
    pub node: &'a str,
    pub vpc: &'a str,
}

/// The destinations that one gateway takes.
pub struct Share {
    pub gateway: Key,
    pub destinations: NetSet,
    /// The source that matches.
    pub source: String,
    /// None if the traffic is dropped.
    pub carriers: Vec<Carrier>,
    /// How the carriers were chosen, or why there is none.
    pub choice: String,
}

#[derive(Clone, Serialize)]
pub struct Carrier {
    pub pod: String,
    pub node: String,
    /// The source address that the outside sees.
    pub address: IpAddr,
}

#[derive(Default)]
pub struct Trace {
    pub shares: Vec<Share>,
    /// The destinations that no gateway takes.
    pub rest: NetSet,
    /// The gateways that select the pod and get none of its traffic, with the reason.
    pub losers: Vec<(Key, String)>,
    /// The gateways that do not select it, with the reason.
    pub strangers: Vec<(Key, String)>,
}

fn common(a: &NetSet, b: &NetSet) -> NetSet {
    a.without(&a.without(b))
}

impl Survey {
    pub fn new(config: Config, cluster: &Cluster, fabric: &dyn Fabric) -> Self {
        let mut planner = Planner::new(config);
        let everything = ovn::Changes { everything: true, ..ovn::Changes::default() };
        planner.absorb(&Changes::default(), &everything, cluster, fabric);
        let mut keys: Vec<Key> = planner.entries.keys().cloned().collect();
        let plans = keys.iter().map(|key| (key.clone(), planner.plan(key, cluster, fabric))).collect();
        keys.sort_by_key(|key| &planner.entries[key].rank);
        let chosen = |key: &Key| planner.selection.pods(key).cloned().collect();
        let ranked = keys.iter().map(|key| (key.clone(), chosen(key))).collect();
        Self { planner, plans, ranked }
    }

    /// What keeps a gateway from being all that its spec asks.
    pub fn obstacles(&self, key: &Key) -> Vec<String> {
        let Some(entry) = self.planner.entries.get(key) else { return Vec::new() };
        let problems = [entry.invalid.as_ref(), entry.route.as_ref().err(), entry.site.as_ref().err()];
        let mut all: Vec<String> = problems.into_iter().flatten().map(|problem| problem.message.clone()).collect();
        all.dedup();
        all.extend(entry.route.iter().flat_map(|route| route.unresolved.iter().cloned()));
        all.extend(self.plans.get(key).and_then(|plan| plan.obstacle.clone()).map(|problem| problem.message));
        if entry.version.stance == Stance::Frozen {
            all.push("it is paused, so its rows stay as they were and may not follow its spec".into());
        }
        if self.band(key) >= BANDS {
            all.push(format!("{BANDS} overlapping gateways are above it, so it forwards nothing"));
        }
        all
    }

    pub fn topology(&self) -> &Topology {
        &self.planner.topology
    }

    /// The gateway that a pod is a replica of.
    pub fn replica(&self, pod: &Key) -> Option<(&Key, &Replica)> {
        let gateway = self.planner.crews.gateway_of(pod)?;
        Some((gateway, self.plans.get(gateway)?.replicas.iter().find(|replica| replica.key == *pod)?))
    }

    pub(super) fn band(&self, key: &Key) -> usize {
        self.planner.bands.of(key).unwrap_or_default()
    }

    /// The gateways in order, each with its route if it selects the sender.
    fn candidates<'a>(&'a self, sender: &'a Sender) -> impl Iterator<Item = (&'a Key, &'a Entry, Option<&'a Route>)> {
        self.ranked.iter().map(|(key, pods)| {
            let entry = &self.planner.entries[key];
            let selects = |route: &&Route| {
                let in_vpc = entry.spec.as_ref().is_none_or(|spec| spec.vpc == sender.vpc);
                let matches = pods.contains(sender.pod) || in_vpc && route.ranges.contains(sender.address);
                matches && entry.version.stance != Stance::Leaving
            };
            (key, entry, entry.route.as_ref().ok().filter(selects))
        })
    }

    /// Follows the sender's packets to `destinations`, with the replicas as they are now.
    pub fn trace(&self, sender: &Sender, destinations: &NetSet, cluster: &Cluster) -> Trace {
        let mut trace = Trace { rest: destinations.clone(), ..Trace::default() };
        for (key, entry, route) in self.candidates(sender) {
            let Some(route) = route else {
                trace.strangers.push((key.clone(), self.mismatch(key, entry, sender, cluster)));
                continue;
            };
            let wanted = common(destinations, &route.destinations);
            let share = common(&trace.rest, &wanted);
            if share.is_empty() {
                let winner = trace.shares.iter().find(|won| !common(&won.destinations, &wanted).is_empty());
                let reason =
                    winner.map_or("its destinations leave this traffic out".into(), |Share { gateway, .. }| {
                        format!("{gateway} wins, because {}", self.planner.entries[gateway].rank.advantage(&entry.rank))
                    });
                trace.losers.push((key.clone(), reason));
                continue;
            }
            let (carriers, choice) = self.carriers(key, route, sender);
            let passes = match route.when_unavailable {
                WhenUnavailable::Bypass => Some("whenUnavailable is Bypass"),
                WhenUnavailable::Drop if !entry.served => Some("Drop begins only once one has"),
                _ => None,
            };
            if let Some(why) = passes.filter(|_| carriers.is_empty()) {
                trace.losers.push((key.clone(), format!("{choice}, and {why}")));
                continue;
            }
            trace.rest = trace.rest.without(&share);
            let source = source(entry, route, sender, cluster);
            trace.shares.push(Share { gateway: key.clone(), destinations: share, source, carriers, choice });
        }
        trace
    }

    /// Which gateway takes which of `destinations` once all replicas run, and by which addresses, in words.
    pub fn intentions(&self, sender: &Sender, destinations: &NetSet) -> Vec<(String, NetSet)> {
        let (mut rest, mut shares) = (destinations.clone(), Vec::new());
        for (key, entry, route) in self.candidates(sender) {
            let (Some(route), Some(spec)) = (route, &entry.spec) else { continue };
            let share = common(&rest, &route.destinations);
            if share.is_empty() || spec.replicas == 0 && route.when_unavailable == WhenUnavailable::Bypass {
                continue;
            }
            let by = match &spec.external.addresses {
                _ if spec.replicas == 0 => "no replicas".into(),
                _ if route.untranslated.contains(sender.address) => "not translated".into(),
                Addresses::Any => format!("subnet {}", spec.external.subnet),
                Addresses::Pool(pool) => format!("pool {pool}"),
                Addresses::Static(all) => all.iter().flatten().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            };
            rest = rest.without(&share);
            shares.push((format!("{key} ({by})"), share));
        }
        shares
    }

    /// Mirrors the order of a band's policies.
    fn carriers(&self, key: &Key, route: &Route, sender: &Sender) -> (Vec<Carrier>, String) {
        let family = Family::of(sender.address);
        let replicas = self.plans[key].replicas.iter().filter(|_| self.band(key) < BANDS);
        let hops = replicas.flat_map(|replica| replica.hops.iter().map(move |hop| (replica, hop)));
        let mut hops: Vec<_> = hops.filter(|(_, hop)| hop.carries && Family::of(hop.address) == family).collect();
        let is_local =
            |(replica, _): &(&Replica, &Hop)| replica.pod.node == sender.node && replica.node_group.is_some();
        let choice = if hops.is_empty() {
            format!("no replica carries {family} traffic")
        } else if route.traffic_policy == TrafficPolicy::Local && hops.iter().any(is_local) {
            hops.retain(is_local);
            "on the pod's own node, as trafficPolicy is Local".into()
        } else if hops.len() == 1 {
            "the only one that carries traffic".into()
        } else if route.balancing == Balancing::PerSource {
            let (count, exits) = (hops.len(), hops.iter().map(|(_, hop)| hop.exit));
            let winner = buckets::winner(buckets::bucket(sender.address), exits);
            hops.retain(|(_, hop)| Some(hop.exit) == winner);
            format!("this source's own of {count}, as balancing is PerSource")
        } else {
            "OVN picks one for each connection, as balancing is ECMP".into()
        };
        let carrier = |(replica, hop): (&Replica, &Hop)| Carrier {
            pod: replica.key.name.clone(),
            node: replica.pod.node.clone(),
            address: if route.untranslated.contains(sender.address) { sender.address } else { hop.exit },
        };
        (hops.into_iter().map(carrier).collect(), choice)
    }

    fn mismatch(&self, key: &Key, entry: &Entry, sender: &Sender, cluster: &Cluster) -> String {
        let (Some(spec), Ok(route)) = (&entry.spec, &entry.route) else {
            return format!("it is not in effect: {}", self.obstacles(key).join("; "));
        };
        if entry.version.stance == Stance::Leaving {
            return "it is being deleted".into();
        }
        if spec.vpc != sender.vpc {
            return format!("it serves VPC {}, and the pod is in {}", spec.vpc, sender.vpc);
        }
        let mut reasons = Vec::new();
        if spec.pods.iter().any(|source| covers_namespace(source, sender, cluster)) {
            reasons.push("no podSelector matches the pod's labels".into());
        } else if !spec.pods.is_empty() {
            reasons.push(format!("no namespaceSelector matches the namespace {}", sender.pod.namespace));
        }
        if !spec.ranges.is_empty() {
            reasons.push(format!("{} is in none of its subnets and CIDRs", sender.address));
        }
        reasons.extend(route.unresolved.iter().cloned());
        reasons.join("; ")
    }
}

fn covers_namespace(source: &PodSource, sender: &Sender, cluster: &Cluster) -> bool {
    cluster.namespaces.named(&sender.pod.namespace).is_some_and(|it| source.namespaces.matches(&it.labels))
}

/// Names the source of a gateway that selects the sender.
fn source(entry: &Entry, route: &Route, sender: &Sender, cluster: &Cluster) -> String {
    let Some(spec) = &entry.spec else { return "the sources that it has in OVN".into() };
    let labels = cluster.pods.get(sender.pod).map(|pod| pod.labels.clone()).unwrap_or_default();
    let chooses = |source: &PodSource| covers_namespace(source, sender, cluster) && source.pods.matches(&labels);
    let untranslated = route.untranslated.contains(sender.address);
    if let Some(PodSource { namespaces, pods }) = spec.pods.iter().find(|source| !untranslated && chooses(source)) {
        let pods = if pods.0.is_empty() { "all pods".into() } else { format!("pods with {pods}") };
        return if namespaces.0.is_empty() {
            format!("{pods} in every namespace")
        } else {
            format!("{pods} in namespaces with {namespaces}")
        };
    }
    let holds = |name: &&String| {
        let mut blocks = cluster.subnets.named(name).into_iter().flat_map(|subnet| &subnet.blocks);
        blocks.any(|block| block.network.contains(&sender.address))
    };
    let ranges = if untranslated { &spec.untranslated } else { &spec.ranges };
    let subnet = ranges.subnets.iter().find(holds).map(|name| format!("subnet {name}"));
    let cidr = || ranges.cidrs.touching(IpNet::from(sender.address)).first().map(|cidr| format!("CIDR {cidr}"));
    subnet.or_else(cidr).unwrap_or("its pod selectors".into()) + if untranslated { ", with snat: false" } else { "" }
}
