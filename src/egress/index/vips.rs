//! The Vips that reserve each gateway's egress addresses.

use std::{collections::BTreeMap, net::IpAddr};

use crate::api::{Cluster, Key, MultiMap, views::Vip};

#[derive(Debug, Default)]
pub struct VipIndex {
    gateway_of: BTreeMap<Key, Key>,
    by_gateway: MultiMap<Key, Key>,
}

impl VipIndex {
    /// Takes the key of a Vip that has changed, and returns its gateways before and after.
    pub fn update(&mut self, key: &Key, cluster: &Cluster) -> impl Iterator<Item = Key> + use<> {
        let (old, new) = (self.gateway_of.remove(key), cluster.vips.get(key).and_then(|vip| vip.gateway.clone()));
        for (gateway, present) in [(&old, false), (&new, true)] {
            if let Some(gateway) = gateway {
                self.by_gateway.set(gateway.clone(), key.clone(), present);
            }
        }
        self.gateway_of.extend(new.clone().map(|gateway| (key.clone(), gateway)));
        old.into_iter().chain(new)
    }

    /// Those that have not been deleted.
    pub fn of<'a>(&'a self, gateway: &Key, cluster: &'a Cluster) -> impl Iterator<Item = &'a Vip> + use<'a> {
        self.by_gateway
            .get(gateway)
            .filter_map(|key| cluster.vips.get(key))
            .map(AsRef::as_ref)
            .filter(|it: &&Vip| !it.is_deleted)
    }

    pub fn is_reserved(&self, gateway: &Key, subnet: &str, address: IpAddr, cluster: &Cluster) -> bool {
        self.of(gateway, cluster).any(|vip| vip.subnet == subnet && vip.reserved.contains(&address))
    }
}
