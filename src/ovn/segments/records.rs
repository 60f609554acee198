//! Switches, routers and their ports, exactly as the database has them.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::ovn::{
    labels::{Labels, NETWORK},
    record::{Record, columns},
};
use ovsdb::Uuid;

/// A switch or a router. Its name is not unique, and its ports exist for as long as it refers to them.
pub(super) trait Parent: Record {
    fn name(&self) -> &str;
    fn ports(&self) -> &BTreeSet<Uuid>;
}

#[derive(Clone, Debug, Default)]
pub(super) struct Switch {
    pub name: String,
    pub ports: BTreeSet<Uuid>,
    pub config: BTreeMap<String, String>,
    pub labels: Labels,
}

impl Switch {
    /// The label in which ovn4nfv's pod attachment looks for the router's address.
    pub const GATEWAY: &'static str = "gateway_ip";

    pub fn gateway(&self) -> Option<IpNet> {
        self.labels.get(Self::GATEWAY)?.parse().ok()
    }

    /// The range that its ports' addresses came from, as far as the row still tells.
    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        let configured = self.config.get("subnet").and_then(|subnet| subnet.parse::<IpNet>().ok());
        configured.into_iter().chain(self.gateway()).map(|net| net.trunc())
    }
}

impl Record for Switch {
    const TABLE: &'static str = "Logical_Switch";
    const OWNER: &'static str = NETWORK;

    columns! {
        set { "name": name, "other_config": config, "external_ids": labels }
        watched { "ports": ports }
    }
}

impl Parent for Switch {
    fn name(&self) -> &str {
        &self.name
    }

    fn ports(&self) -> &BTreeSet<Uuid> {
        &self.ports
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct SwitchPort {
    pub name: String,
    pub kind: String,
    pub addresses: BTreeSet<String>,
    pub options: BTreeMap<String, String>,
    pub labels: Labels,
}

impl SwitchPort {
    /// How the name of a switch's port to the router begins.
    pub const PEER: &'static str = "stor-";
}

impl Record for SwitchPort {
    const TABLE: &'static str = "Logical_Switch_Port";
    const OWNER: &'static str = NETWORK;

    columns! {
        set { "name": name, "type": kind, "addresses": addresses, "options": options, "external_ids": labels }
    }

    fn is_adoptable(&self) -> bool {
        self.name.starts_with(Self::PEER)
    }

    fn key(&self) -> Option<String> {
        self.is_adoptable().then(|| self.name.clone())
    }

    /// Every pod of the cluster has such a row.
    fn shed(&mut self) -> bool {
        *self = Self { name: std::mem::take(&mut self.name), ..Self::default() };
        true
    }
}

#[derive(Debug, Default)]
pub(super) struct Router {
    pub name: String,
    pub ports: BTreeSet<Uuid>,
    pub labels: Labels,
}

impl Record for Router {
    const TABLE: &'static str = "Logical_Router";

    columns! {
        set { "name": name }
        watched { "ports": ports }
        unwatched { "external_ids": labels }
    }
}

impl Parent for Router {
    fn name(&self) -> &str {
        &self.name
    }

    fn ports(&self) -> &BTreeSet<Uuid> {
        &self.ports
    }
}

#[derive(Debug, Default)]
pub(super) struct RouterPort {
    pub name: String,
    pub mac: String,
    pub networks: BTreeSet<String>,
    pub labels: Labels,
}

impl RouterPort {
    pub fn gateways(&self) -> impl Iterator<Item = IpNet> {
        self.networks.iter().filter_map(|network| network.parse().ok())
    }
}

impl Record for RouterPort {
    const TABLE: &'static str = "Logical_Router_Port";
    const OWNER: &'static str = NETWORK;

    columns! {
        set { "name": name, "mac": mac, "networks": networks, "external_ids": labels }
    }

    fn key(&self) -> Option<String> {
        Some(self.name.clone())
    }
}
