//! What gateways will do once their replicas run.

use std::{collections::BTreeSet, net::IpAddr};

use agent::{report::Report, settings};

use super::{ClusterPlan, Question, Region, Sender, trace::egress_address};
use crate::{
    api::{
        Key,
        gateway::status::BfdState,
        net::{Family, NetSet, Ports},
        views::GatewayPod,
    },
    egress::{
        assign::{Hop, Replica},
        render::Plan,
        spec::Addresses,
    },
    ovn::{OvnView, Rows},
};

impl ClusterPlan {
    /// A gateway's rows once all its replicas carry traffic. Addresses that its spec leaves open are made up: they avoid
    /// those that are `held`, and join them.
    pub fn preview_rows(&self, key: &Key, ovn: &dyn OvnView, held: &mut BTreeSet<IpAddr>) -> Option<Rows> {
        let (gateway, plan) = self.index.gateways.get(key).zip(self.plans.get(key))?;
        let (spec, traffic) = gateway.spec().zip(gateway.active_traffic())?;
        let paths = gateway.networks.as_ref().map_or(&[][..], |networks| &networks.paths);
        let replica = |index: usize| {
            let hop = |path: &settings::Path| {
                let address = likely(&spec.internal.addresses, &path.internal, index, held)?;
                let exit = likely(&spec.external.addresses, &path.external, index, held)?;
                let gated = traffic.bfd.as_ref().is_some_and(|bfd| bfd.cover(Family::of(address)));
                let session = if gated { BfdState::Up } else { BfdState::Disabled };
                Some(Hop { address, exit, session, carries: true, is_restarting: false })
            };
            let (node_group, hops) = (Some(format!("node.of.replica{index}")), paths.iter().filter_map(hop).collect());
            let resolvers = traffic.lookups.resolvers.iter().map(|resolver| resolver.address).collect();
            let report = Some(Report {
                resolvers,
                filter: traffic.filter.as_ref().map(|(_, digest)| *digest),
                ..Report::default()
            });
            let pod = GatewayPod { elects: !spec.egress_ips.is_empty(), report, ..GatewayPod::default() };
            let held = if index == 0 { spec.egress_ips.clone() } else { Vec::new() };
            Replica { pod, held, node_group, hops, ..Replica::default() }
        };
        let replicas: Vec<Replica> = (0..spec.replicas.into()).map(replica).collect();
        let served = plan.served || replicas.iter().any(Replica::carries);
        Some(Plan { replicas, served, ..plan.clone() }.render(traffic, &self.index, ovn))
    }

    /// Which gateway takes which of `destinations` once all replicas run, and by which addresses, in words.
    pub fn intentions(&self, sender: &Sender, destinations: &NetSet) -> Vec<(String, Region)> {
        let (mut rest, mut shares) = (vec![Region::new(destinations.clone(), Ports::all())], Vec::new());
        let mut ranked: Vec<_> = self.by_rank(sender).collect();
        // One that will never serve drops only what no other takes.
        ranked.sort_by_key(|(it, traffic)| traffic.is_some_and(|it| it.replicas == 0) && !self.plans[&it.key].served);
        for (gateway, traffic) in ranked {
            let (Some(traffic), Some(spec)) = (traffic, gateway.spec()) else { continue };
            if spec.replicas == 0 && !self.plans[&gateway.key].drops(traffic) {
                continue;
            }
            let by = match &spec.external.addresses {
                _ if spec.replicas == 0 => "no replicas".into(),
                _ if traffic.untranslated.contains(sender.address) => "not translated".into(),
                _ if !spec.egress_ips.is_empty() => {
                    let address = egress_address(sender.address, &spec.egress_ips);
                    address.map_or_else(|| format!("no {} address", Family::of(sender.address)), |it| it.to_string())
                }
                Addresses::Any => format!("subnet {}", spec.external.subnet),
                Addresses::Pool(pool) => format!("pool {pool}"),
                Addresses::Static(all) => all.iter().flatten().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            };
            let taken = Region::new(traffic.destinations.clone(), traffic.ports.clone()).take_from(&mut rest);
            for (region, denial) in
                taken.into_iter().flat_map(|it| Question::default().filtered(it, spec.filter.as_ref()))
            {
                shares.push((format!("{} ({})", gateway.key, if denial.is_some() { "dropped" } else { &by }), region));
            }
        }
        shares
    }
}

/// The address that a replica will have, or one that it might. kube-ovn allocates a family that a list leaves out.
fn likely(addresses: &Addresses, side: &settings::Side, index: usize, held: &mut BTreeSet<IpAddr>) -> Option<IpAddr> {
    if let Addresses::Static(all) = addresses
        && let Some(listed) = all.iter().flatten().filter(|address| side.network.contains(*address)).nth(index)
    {
        return Some(*listed);
    }
    let hosts = || side.network.hosts().filter(|host| ![side.gateway, side.network.network()].contains(host));
    // VPCs may overlap, so a subnet that looks full need not be.
    let example = hosts().find(|host| !held.contains(host)).or_else(|| hosts().nth(index))?;
    held.insert(example);
    Some(example)
}
