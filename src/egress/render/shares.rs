//! Each replica's share of the sources, under `balancing: PerSource`.

use std::{collections::BTreeMap, net::IpAddr};

use agent::buckets::winner;

use crate::{
    api::{gateway::v2::Balancing, net::Family},
    egress::{
        assign::{Hop, Replica},
        index::SelectedPod,
        resolve::ResolvedTraffic,
    },
    ovn::last_byte,
};

pub struct Shares<'a> {
    traffic: &'a ResolvedTraffic,
    family: Family,
    /// The hops that carry traffic, by their external address.
    pub exits: BTreeMap<IpAddr, Hop>,
}

impl<'a> Shares<'a> {
    /// The last replica of several keeps a share of everything. Otherwise its sources would be left to the ECMP policy,
    /// to which OVN adds a successor as soon as its BFD session is up, and half of their connections would break.
    pub fn of(traffic: &'a ResolvedTraffic, replicas: &[Replica], family: Family) -> Option<Self> {
        let hops = || replicas.iter().flat_map(|replica| &replica.hops).filter(|hop| Family::of(hop.address) == family);
        let exits = hops().filter(|hop| hop.carries).map(|hop| (hop.exit, *hop)).collect();
        let is_shared = traffic.balancing == Balancing::PerSource && (traffic.replicas > 1 || hops().count() > 1);
        // With egress addresses one replica translates for all sources.
        let has_holder = replicas.iter().any(|replica| replica.pod.elects && !replica.hops.is_empty());
        (is_shared && !has_holder).then_some(Self { traffic, family, exits })
    }

    pub fn all(traffic: &'a ResolvedTraffic, replicas: &[Replica]) -> impl Iterator<Item = Self> {
        Family::ALL.into_iter().filter_map(|family| Self::of(traffic, replicas, family))
    }

    /// The exit of sources whose address ends in `byte`.
    pub fn exit_for(&self, byte: u8) -> Option<IpAddr> {
        winner(byte, self.exits.keys().copied())
    }

    /// `None` for a pod that the source ranges cover already.
    pub fn exit_of(&self, pod: &SelectedPod) -> Option<IpAddr> {
        let address = pod.addresses.iter().copied().find(|address| Family::of(*address) == self.family);
        self.exit_for(last_byte(address.filter(|address| !self.traffic.ranges.contains(*address))?))
    }
}
