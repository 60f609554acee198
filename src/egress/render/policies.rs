//! A gateway's router policies, and the sets and BFD sessions that they name.
//!
//! ```text
//! top of the band   local    sources on a replica's node   ──> that node's replicas
//! top - 1           own      one replica's share of sources ──> that replica
//!                   holder   with egress addresses, all     ──> the replica that holds them
//! top - 2           spread   all sources                    ──> ECMP over all replicas
//! top - 3           drop     all sources; below every band until the gateway has served
//! ```
//!
//! OVN skips a reroute whose BFD sessions are down, so traffic falls down the list with no help from the controller.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{exemptions::EXEMPT_BIT, lookups, rows::RowBuilder, shares::Shares};
use crate::{
    api::{
        gateway::{status::BfdState, v2::TrafficPolicy},
        net::Family,
    },
    egress::{
        assign::{Hop, Replica},
        index::{LOWEST, top_priority},
        names,
    },
    ovn::{Action, Addresses, Bfd, Match, Policy, Rows, Term, protocol},
};

// The first word of each policy's name.
pub const LOCAL: &str = "local";
pub const OWN: &str = "own";
pub const HOLDER: &str = "holder";
const SPREAD: &str = "spread";
const DROP: &str = "drop";
const PROBE: &str = "probe";

pub fn write(builder: &RowBuilder, rows: &mut Rows) {
    let RowBuilder { names, traffic, pods, replicas, subnets, vpc, .. } = builder;
    if !traffic.pod_families.is_empty() {
        rows.port_groups.insert(names.pods(), pods.ports().map(|pod| pod.port.to_string()).collect());
    }
    // Packets of a CIDR that reaches beyond the VPC's subnets may come in by any port of the router.
    let ports: Vec<String> = subnets.all().map(|subnet| names::router_port(&traffic.router, subnet)).collect();
    let arrival = (!ports.is_empty() && traffic.ranges.without(&vpc.ranges).is_empty()).then_some(Term::InPort(ports));
    for family in Family::ALL {
        let hops = replicas.iter().flat_map(|replica| replica.hops.iter().map(move |hop| (replica, *hop)));
        let hops = hops.filter(|(_, hop)| Family::of(hop.address) == family).collect();
        let mut writer = Writer { builder, family, ip: protocol(family), arrival: arrival.as_ref(), hops, rows };
        if traffic.captures(family) {
            writer.capture();
        }
        writer.sessions();
    }
}

/// Writes the rows of one family.
struct Writer<'a> {
    builder: &'a RowBuilder<'a>,
    family: Family,
    ip: &'static str,
    /// Keeps a pod of a subnet without sources from passing for one.
    arrival: Option<&'a Term>,
    hops: Vec<(&'a Replica, Hop)>,
    rows: &'a mut Rows,
}

impl Writer<'_> {
    fn capture(&mut self) {
        let Self { builder: RowBuilder { names, traffic, replicas, band, drop_priority, .. }, family, ip, .. } = *self;
        let destinations = traffic.destinations.of_family(family).iter().copied().collect();
        self.rows.address_sets.insert(names.destinations(family), destinations);
        if let ranges @ [_, ..] = traffic.ranges.of_family(family) {
            self.rows.address_sets.insert(names.sources(family), ranges.iter().copied().collect());
        }
        let sources = Term::Source(family, self.builder.source_sets(family));

        if let Some(top) = top_priority(*band) {
            if traffic.traffic_policy == TrafficPolicy::Local {
                self.local(top, &sources);
            }
            if let Some(shares) = Shares::of(traffic, replicas, family) {
                self.own(top - 1, &shares);
            } else if let Some(&(_, hop)) =
                self.hops.iter().find(|(replica, hop)| hop.carries && !replica.held.is_empty())
            {
                // This only spares a hop. Any other replica relays to the holder, so it need not follow a takeover quickly.
                self.reroute(format!("{HOLDER}.{ip}"), top - 1, vec![sources.clone()], &[hop]);
            }
            let hops: Vec<Hop> = self.hops.iter().map(|(_, hop)| *hop).collect();
            self.reroute(format!("{SPREAD}.{ip}"), top - 2, vec![sources.clone()], &hops);
            self.lookups(top, &sources);
        }
        // A gateway past the last band forwards nothing, and still lets nothing leave by a node.
        if let Some(priority) = *drop_priority {
            let expression = Match([vec![sources], self.destinations()].concat());
            self.rows.policies.push(Policy {
                name: format!("{DROP}.{ip}"),
                priority,
                expression,
                action: Action::Drop,
            });
        }
    }

    fn local(&mut self, priority: u16, sources: &Term) {
        let mut nodes: BTreeMap<&str, Vec<Hop>> = BTreeMap::new();
        for (replica, hop) in self.hops.iter().filter(|(_, hop)| hop.carries) {
            if let Some(group) = &replica.node_group {
                nodes.entry(group).or_default().push(*hop);
            }
        }
        for (group, hops) in nodes {
            let on_node = Term::Source(self.family, vec![Addresses::PortGroup(group.into())]);
            self.reroute(format!("{LOCAL}.{}.{group}", self.ip), priority, vec![on_node, sources.clone()], &hops);
        }
    }

    fn own(&mut self, priority: u16, shares: &Shares) {
        let Self { builder: RowBuilder { names, traffic, pods, .. }, family, ip, .. } = *self;
        let (mut bytes, mut ports) = (BTreeMap::<_, Vec<u8>>::new(), BTreeMap::<_, BTreeSet<String>>::new());
        for byte in (0..=u8::MAX).take_while(|_| !traffic.ranges.of_family(family).is_empty()) {
            bytes.entry(shares.exit_for(byte)).or_default().push(byte);
        }
        for pod in pods.ports() {
            ports.entry(shares.exit_of(pod)).or_default().insert(pod.port.to_string());
        }
        for (&exit, &hop) in &shares.exits {
            if let Some(bytes) = bytes.remove(&Some(exit)) {
                let mut sources = vec![Term::Source(family, vec![Addresses::Set(names.sources(family))])];
                sources.extend((shares.exits.len() > 1).then_some(Term::SourceByte(family, bytes)));
                self.reroute(format!("{OWN}.{ip}.ranges.{exit}"), priority, sources, &[hop]);
            }
            // Matching bits of a port group's addresses would make OVN redo the whole policy for every new pod.
            if traffic.pod_families.contains(&family) {
                let group = names.pods_of(exit);
                let sources = vec![Term::Source(family, vec![Addresses::PortGroup(group.clone())])];
                self.rows.port_groups.insert(group, ports.remove(&Some(exit)).unwrap_or_default());
                self.reroute(format!("{OWN}.{ip}.pods.{exit}"), priority, sources, &[hop]);
            }
        }
    }

    /// Queries to the cluster's resolvers have no drop, so that DNS outlives the replicas.
    fn lookups(&mut self, top: u16, sources: &Term) {
        let Self { builder, family, ip, .. } = *self;
        let all = builder.dns_hops(family);
        let holder = all.iter().filter(|(replica, hop)| hop.carries && !replica.held.is_empty()).map(|(_, hop)| *hop);
        let query =
            [vec![sources.clone()], lookups::query(family, builder.traffic.lookups.inside(family)).into()].concat();
        for (name, priority, hops) in
            [(HOLDER, top - 1, holder.collect::<Vec<_>>()), (SPREAD, top - 2, all.iter().map(|it| it.1).collect())]
        {
            self.reroute_all(format!("dns.{name}.{ip}"), priority, query.clone(), &hops);
        }
    }

    fn reroute(&mut self, name: String, priority: u16, sources: Vec<Term>, hops: &[Hop]) {
        self.reroute_all(name, priority, [sources, self.destinations()].concat(), hops);
    }

    /// A policy is gated for all its hops or for none. Gated, it lists those that are down too, for OVN to bring back.
    fn reroute_all(&mut self, name: String, priority: u16, terms: Vec<Term>, hops: &[Hop]) {
        let bfd = hops.iter().all(|hop| matches!(hop.session, BfdState::Up | BfdState::Down));
        let listed = hops.iter().filter(|hop| hop.carries || bfd && !hop.is_restarting);
        let next_hops: BTreeSet<IpAddr> = listed.map(|hop| hop.address).collect();
        if !next_hops.is_empty() {
            let expression = Match(self.arrival.cloned().into_iter().chain(terms).collect());
            let action = Action::Reroute { next_hops: next_hops.into_iter().collect(), bfd };
            self.rows.policies.push(Policy { name, priority, expression, action });
        }
    }

    fn destinations(&self) -> Vec<Term> {
        let Self { builder: RowBuilder { names, traffic, .. }, family, .. } = *self;
        let ports = (!traffic.ports.is_all()).then(|| Term::Ports(family, traffic.ports.clone()));
        [Term::Destination(family, names.destinations(family))]
            .into_iter()
            .chain(ports)
            .chain([Term::Unmarked(EXEMPT_BIT)])
            .collect()
    }

    fn sessions(&mut self) {
        let Some(sessions) = self.builder.traffic.bfd.as_ref().filter(|bfd| bfd.cover(self.family)) else { return };
        let peers: BTreeSet<IpAddr> =
            self.hops.iter().filter(|(_, hop)| !hop.is_restarting).map(|(_, hop)| hop.address).collect();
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
            self.rows.policies.push(Policy { name, priority: LOWEST, expression: Match(vec![Term::Never]), action });
        }
    }
}
