//! What a gateway with no pods yet would write.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Fabric, Hop, Replica, Stance, explain::Survey};
use crate::{
    agent::settings,
    api::{Key, gateway::status::BfdState, net::Family, views::GatewayPod},
    egress::spec::Addresses,
    ovn::Rows,
};

impl Survey {
    /// A gateway's rows once all its replicas carry traffic. Addresses that its spec leaves open are made up.
    pub fn foresee(&self, key: &Key, fabric: &dyn Fabric) -> Option<Rows> {
        self.foresee_beside(key, fabric, &mut BTreeSet::new())
    }

    /// Like [`Survey::foresee`]. The addresses that it makes up avoid those that are `held`, and join them.
    pub fn foresee_beside(&self, key: &Key, fabric: &dyn Fabric, held: &mut BTreeSet<IpAddr>) -> Option<Rows> {
        let entry = self.planner.entries.get(key).filter(|entry| entry.version.stance == Stance::Live)?;
        let (spec, route) = (entry.spec.as_ref()?, entry.route.as_ref().ok()?);
        let paths = entry.site.as_ref().map_or(&[][..], |site| &site.paths);
        let replica = |index: usize| {
            let hop = |path: &settings::Path| {
                let address = likely(&spec.internal.addresses, &path.internal, index, held)?;
                let exit = likely(&spec.external.addresses, &path.external, index, held)?;
                let gated = route.bfd.as_ref().is_some_and(|bfd| bfd.cover(Family::of(address)));
                let session = if gated { BfdState::Up } else { BfdState::Disabled };
                Some(Hop { address, exit, session, carries: true })
            };
            Replica {
                key: Key::default(),
                pod: GatewayPod::default(),
                paths: Vec::new(),
                internal: Vec::new(),
                external: Vec::new(),
                node_group: Some(format!("node.of.replica{index}")),
                hops: paths.iter().filter_map(hop).collect(),
                ports: Vec::new(),
                problem: None,
                doubt: None,
            }
        };
        let replicas: Vec<Replica> = (0..spec.replicas.into()).map(replica).collect();
        let served = entry.served || replicas.iter().any(|replica| !replica.hops.is_empty());
        Some(self.planner.layout(key, route, &replicas, served, fabric).rows())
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
