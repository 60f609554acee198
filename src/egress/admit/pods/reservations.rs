//! The external addresses of Postern's gateways, indexed so that a pod's review looks at no other gateway.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use crate::{
    api::{Key, TableIndex, gateway::v2::Gateway},
    egress::admit::listed::external,
};

/// One gateway's hold on one address of its external subnet.
pub(super) struct Reservation {
    pub key: Key,
    pub gateway: Arc<Gateway>,
    /// Whether the spec lists the address. If not, only the status shows it, and that may be out of date.
    pub listed: bool,
}

/// Each address's reservations are in the order of their keys.
#[derive(Default)]
pub(super) struct Reservations(HashMap<IpAddr, Vec<Reservation>>);

/// Each address of a gateway, and whether its spec lists it.
fn addresses(gateway: &Gateway) -> BTreeMap<IpAddr, bool> {
    let members = gateway.status.iter().flat_map(|status| &status.members);
    let held = members
        .flat_map(|it| it.external_ips.iter().chain(&it.egress_ips))
        .filter_map(|text| Some((text.parse().ok()?, false)));
    held.chain(external(&gateway.spec).addresses().map(|address| (address, true))).collect()
}

impl TableIndex<Gateway> for Reservations {
    fn update(&mut self, key: &Key, old: Option<&Arc<Gateway>>, new: Option<&Arc<Gateway>>) {
        for address in old.into_iter().flat_map(|old| addresses(old).into_keys()) {
            let all = self.0.entry(address).or_default();
            all.retain(|reservation| reservation.key != *key);
            if all.is_empty() {
                self.0.remove(&address);
            }
        }
        let Some(gateway) = new else { return };
        for (address, listed) in addresses(gateway) {
            let all = self.0.entry(address).or_default();
            let place = all.partition_point(|other| other.key < *key);
            all.insert(place, Reservation { key: key.clone(), gateway: gateway.clone(), listed });
        }
    }
}

impl Reservations {
    pub fn at(&self, address: IpAddr) -> &[Reservation] {
        self.0.get(&address).map_or(&[], Vec::as_slice)
    }
}
