//! The external addresses of Postern's gateways, indexed so that a pod's review looks at no other gateway.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use crate::{
    api::{Key, Table, gateway::v2::Gateway},
    egress::admit::sides::listed,
};

/// One gateway's hold on one address of its external subnet.
pub(super) struct Reservation {
    pub key: Key,
    pub gateway: Arc<Gateway>,
    /// Whether the spec lists the address. If not, only the status shows it, and that may be out of date.
    pub listed: bool,
}

#[derive(Default)]
pub(super) struct Reservations(HashMap<IpAddr, Vec<Reservation>>);

impl Reservations {
    pub fn of(gateways: &Table<Gateway>) -> Arc<Self> {
        gateways.derived(|| {
            let mut all = Self::default();
            for (key, gateway) in gateways.iter() {
                let members = gateway.status.iter().flat_map(|status| &status.members);
                let held = members.flat_map(|member| &member.external_ips).filter_map(|text| text.parse().ok());
                listed(&gateway.spec.external).for_each(|(_, address)| all.add(address, key, gateway, true));
                held.for_each(|address| all.add(address, key, gateway, false));
            }
            all
        })
    }

    pub fn at(&self, address: IpAddr) -> &[Reservation] {
        self.0.get(&address).map_or(&[], Vec::as_slice)
    }

    /// Only a gateway's first mention of an address counts.
    fn add(&mut self, address: IpAddr, key: &Key, gateway: &Arc<Gateway>, listed: bool) {
        let others = self.0.entry(address).or_default();
        if others.last().is_none_or(|last| last.key != *key) {
            others.push(Reservation { key: key.clone(), gateway: gateway.clone(), listed });
        }
    }
}
