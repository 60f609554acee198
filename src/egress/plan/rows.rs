//! A gateway's OVN rows.
//!
//! ```text
//! top of the band   local    sources on a replica's node   ──> that node's replicas
//! top - 1           own      one replica's share of sources ──> that replica
//! top - 2           spread   all sources                    ──> ECMP over all replicas
//! top - 3           drop     all sources
//! ```
//!
//! OVN skips a reroute whose BFD sessions are down, so traffic falls down the list with no help from the controller.
//! The rules on switches are in [`access`] and [`exemptions`].

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    Fabric, Topology, access, buckets, exemptions,
    names::{self, RowNames, protocol},
    replicas::{Hop, Replica},
    route::Route,
    selection::Chosen,
    source_subnets::SourceSubnets,
    topology::VpcNetwork,
};
use crate::{
    api::{
        gateway::{
            status::BfdState,
            v2::{Balancing, TrafficPolicy},
        },
        net::Family,
    },
    ovn::{Action, Bfd, Policy, Rows},
};

const HIGHEST: u16 = 29089;
/// Below every band. It holds only policies whose order cannot matter.
const LOWEST: u16 = 29001;
const BAND_HEIGHT: u16 = 4;
pub const BANDS: usize = ((HIGHEST - LOWEST) / BAND_HEIGHT) as usize;

// The first word of each policy's name.
pub const LOCAL: &str = "local";
const OWN: &str = "own";
const SPREAD: &str = "spread";
pub const DROP: &str = "drop";
const PROBE: &str = "probe";

/// The band that present rows are in.
pub fn band_of(rows: &Rows) -> Option<u8> {
    let priority = rows.policies.iter().map(|policy| policy.priority).find(|priority| *priority > LOWEST)?;
    (HIGHEST.checked_sub(priority)? / BAND_HEIGHT).try_into().ok()
}

pub struct Layout<'a> {
    pub names: RowNames,
    pub route: &'a Route,
    pub pods: Vec<&'a Chosen>,
    /// The pods in CIDR sources that are only a part of a subnet, if there are such sources.
    pub in_cidrs: Option<Vec<&'a Chosen>>,
    pub replicas: &'a [Replica],
    pub subnets: SourceSubnets,
    pub vpc: &'a VpcNetwork,
    pub topology: &'a Topology,
    pub fabric: &'a dyn Fabric,
    pub band: usize,
    pub drops: bool,
}

impl Layout<'_> {
    pub fn rows(&self) -> Rows {
        let mut rows = Rows { router: self.route.router.clone(), ..Rows::default() };
        if !self.route.pod_families.is_empty() {
            rows.port_groups.insert(self.names.pods(), self.pods.iter().map(|pod| pod.port.clone()).collect());
        }
        for family in Family::ALL {
            let hops = self.replicas.iter().flat_map(|replica| replica.hops.iter().map(move |hop| (replica, *hop)));
            let hops = hops.filter(|(_, hop)| Family::of(hop.address) == family).collect();
            let mut writer = Writer { layout: self, family, ip: protocol(family), hops, rows: &mut rows };
            if self.route.captures(family) {
                writer.capture();
            }
            writer.sessions();
        }
        access::protect_replicas(self, &mut rows);
        access::protect_sources(self, &mut rows);
        exemptions::replies(self, &mut rows);
        exemptions::services(self, &mut rows);
        rows
    }

    /// The addresses of all sources of a captured family, as a value in a match.
    pub fn sources(&self, family: Family) -> String {
        let ranges =
            (!self.route.ranges.of_family(family).is_empty()).then(|| format!("${}", self.names.sources(family)));
        let pods =
            self.route.pod_families.contains(&family).then(|| format!("${}_{}", self.names.pods(), protocol(family)));
        format!("{{{}}}", ranges.into_iter().chain(pods).collect::<Vec<_>>().join(", "))
    }

    /// The subnets' ports to the router. A group of those puts its ACLs on their switches, whichever pods are there.
    pub fn ports_to_routers<'n>(&self, subnets: impl IntoIterator<Item = &'n String>) -> BTreeSet<String> {
        subnets.into_iter().flat_map(|subnet| self.fabric.ports_to_routers(subnet, &self.route.router)).collect()
    }

    /// A term that keeps a pod of a subnet without sources from passing for one. It ends in `&&`, or is empty.
    fn arrival(&self) -> String {
        let quoted =
            |subnet: &String| serde_json::Value::from(names::router_port(&self.route.router, subnet)).to_string();
        let ports: Vec<String> = self.subnets.all().map(quoted).collect();
        if self.subnets.beyond || ports.is_empty() {
            String::new()
        } else {
            format!("inport == {{{}}} && ", ports.join(", "))
        }
    }
}

/// Writes the rows of one family.
struct Writer<'a> {
    layout: &'a Layout<'a>,
    family: Family,
    ip: &'static str,
    hops: Vec<(&'a Replica, Hop)>,
    rows: &'a mut Rows,
}

impl Writer<'_> {
    fn capture(&mut self) {
        let Self { layout: Layout { names, route, band, drops, .. }, family, ip, .. } = *self;
        let destinations = route.destinations.of_family(family).iter().copied().collect();
        self.rows.address_sets.insert(names.destinations(family), destinations);
        if let ranges @ [_, ..] = route.ranges.of_family(family) {
            self.rows.address_sets.insert(names.sources(family), ranges.iter().copied().collect());
        }
        let sources = format!("{ip}.src == {}", self.layout.sources(family));

        let top = u16::try_from(*band).ok().filter(|_| *band < BANDS).map(|band| HIGHEST - band * BAND_HEIGHT);
        if let Some(top) = top {
            if route.traffic_policy == TrafficPolicy::Local {
                self.local(top, &sources);
            }
            if route.balancing == Balancing::PerSource {
                self.own(top - 1);
            }
            let hops: Vec<Hop> = self.hops.iter().map(|(_, hop)| *hop).collect();
            self.reroute(format!("{SPREAD}.{ip}"), top - 2, &sources, &hops);
        }
        // A gateway past the last band forwards nothing, and still lets nothing leave by a node.
        if *drops {
            self.policy(format!("{DROP}.{ip}"), top.map_or(LOWEST, |top| top - 3), &sources, Action::Drop);
        }
    }

    fn local(&mut self, priority: u16, sources: &str) {
        let mut nodes: BTreeMap<&str, Vec<Hop>> = BTreeMap::new();
        for (replica, hop) in self.hops.iter().filter(|(_, hop)| hop.carries) {
            if let Some(group) = &replica.node_group {
                nodes.entry(group).or_default().push(*hop);
            }
        }
        let ip = self.ip;
        for (group, hops) in nodes {
            let sources = format!("{ip}.src == ${group}_{ip} && {sources}");
            self.reroute(format!("{LOCAL}.{ip}.{group}"), priority, &sources, &hops);
        }
    }

    fn own(&mut self, priority: u16) {
        let Self { layout: Layout { names, route, pods, .. }, family, ip, .. } = *self;
        let carrying = self.hops.iter().filter(|(_, hop)| hop.carries);
        let exits: BTreeMap<IpAddr, Hop> = carrying.map(|(_, hop)| (hop.exit, *hop)).collect();
        if exits.len() < 2 {
            return;
        }
        let winners: Vec<_> = (0..=u8::MAX).map(|bucket| buckets::winner(bucket, exits.keys().copied())).collect();
        for (exit, hop) in exits {
            let wins = |bucket: u8| winners[usize::from(bucket)] == Some(exit);
            let share: Vec<String> = (0..=u8::MAX).filter(|b| wins(*b)).map(|bucket| bucket.to_string()).collect();
            if !route.ranges.of_family(family).is_empty() && !share.is_empty() {
                let (set, share) = (names.sources(family), share.join(","));
                let sources = format!("{ip}.src == ${set} && {ip}.src[0..7] == {{{share}}}");
                self.reroute(format!("{OWN}.{ip}.ranges.{exit}"), priority, &sources, &[hop]);
            }
            // Matching bits of a port group's addresses would make OVN redo the whole policy for every new pod.
            if route.pod_families.contains(&family) {
                let is_ours = |pod: &&&Chosen| {
                    let address = pod.addresses.iter().copied().find(|address| Family::of(*address) == family);
                    address.is_some_and(|address| wins(buckets::bucket(address)) && !route.ranges.contains(address))
                };
                let group = names.pods_of(exit);
                let sources = format!("{ip}.src == ${group}_{ip}");
                self.rows.port_groups.insert(group, pods.iter().filter(is_ours).map(|pod| pod.port.clone()).collect());
                self.reroute(format!("{OWN}.{ip}.pods.{exit}"), priority, &sources, &[hop]);
            }
        }
    }

    /// A policy is gated for all its hops or for none. Gated, it lists those that are down too, for OVN to bring back.
    fn reroute(&mut self, name: String, priority: u16, sources: &str, hops: &[Hop]) {
        let bfd = hops.iter().all(|hop| matches!(hop.session, BfdState::Up | BfdState::Down));
        let next_hops: BTreeSet<IpAddr> = hops.iter().filter(|hop| bfd || hop.carries).map(|hop| hop.address).collect();
        if !next_hops.is_empty() {
            let sources = self.layout.arrival() + sources;
            self.policy(name, priority, &sources, Action::Reroute { next_hops: next_hops.into_iter().collect(), bfd });
        }
    }

    fn policy(&mut self, name: String, priority: u16, sources: &str, action: Action) {
        let destinations = self.layout.names.destinations(self.family);
        let expression = format!("{sources} && {}.dst == ${destinations} && {}", self.ip, exemptions::not_exempt());
        self.rows.policies.push(Policy { name, priority, expression, action });
    }

    fn sessions(&mut self) {
        let Some(sessions) = self.layout.route.bfd.as_ref().filter(|bfd| bfd.cover(self.family)) else { return };
        let peers: BTreeSet<IpAddr> = self.hops.iter().map(|(_, hop)| hop.address).collect();
        self.rows.bfd.extend(peers.iter().map(|peer| Bfd {
            logical_port: sessions.port.clone(),
            dst_ip: *peer,
            // What the gateway sends, OVN receives.
            min_rx: sessions.timers.min_tx,
            min_tx: sessions.timers.min_rx,
            detect_mult: sessions.timers.multiplier.into(),
        }));
        // OVN runs only the sessions that some policy uses. This one uses them all, and matches nothing.
        let action = Action::Reroute { next_hops: peers.iter().copied().collect(), bfd: true };
        if !peers.is_empty() && !self.rows.policies.iter().any(|policy| policy.action == action) {
            let name = format!("{PROBE}.{}", self.ip);
            self.rows.policies.push(Policy { name, priority: LOWEST, expression: "0".into(), action });
        }
    }
}
