//! The OVN rows of Networks, compared between the stored spec and the new one.

use std::collections::BTreeMap;

use super::{Section, change};
use crate::{
    api::{
        Cluster, Key, View,
        views::{Network, ovn4nfv::CREATED},
    },
    networks,
};

/// Each row's title and columns, for the Networks that have their rows.
pub struct Before<'a> {
    router: &'a str,
    rows: BTreeMap<Key, Vec<(String, Vec<String>)>>,
}

impl<'a> Before<'a> {
    pub fn new(cluster: &Cluster, router: Option<&'a str>) -> Self {
        let router = router.unwrap_or(networks::ROUTER);
        let created = cluster.networks.iter().filter(|(_, network)| network.status.state == CREATED);
        let rows = created.map(|(key, network)| (key.clone(), networks::plan::outline(network, router))).collect();
        Self { router, rows }
    }

    pub fn section(&self, key: &Key, cluster: &Cluster) -> Section {
        let mut section = Section::new(Network::KIND, key);
        let wanted = cluster.networks.get(key).map(|network| networks::plan::outline(network, self.router));
        let wanted = wanted.unwrap_or_default();
        section.rows = wanted.iter().cloned().collect();
        section.changes = change::of_lines(self.rows.get(key).cloned().unwrap_or_default(), wanted);
        section
    }
}
