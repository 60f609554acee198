//! Switches, routers and their ports, exactly as the database has them.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::{
    ovn::records::{Labels, NETWORK, Record, patch_map, row, toggle},
    ovsdb::{Datum, Row, Uuid},
};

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
        self.labels.0.get(Self::GATEWAY)?.parse().ok()
    }

    /// The range that its ports' addresses came from, as far as the row still tells.
    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        let configured = self.config.get("subnet").and_then(|subnet| subnet.parse::<IpNet>().ok());
        configured.into_iter().chain(self.gateway()).map(|net| net.trunc())
    }
}

impl Record for Switch {
    const TABLE: &'static str = "Logical_Switch";
    const COLUMNS: &'static [&'static str] = &["name", "ports", "other_config", "external_ids"];
    const OWNER: &'static str = NETWORK;

    fn patch(&mut self, column: &str, difference: Datum) {
        match column {
            "name" => self.name = difference.string().unwrap_or_default(),
            "ports" => toggle(&mut self.ports, difference.uuids()),
            "other_config" => patch_map(&mut self.config, difference),
            "external_ids" => patch_map(&mut self.labels.0, difference),
            _ => {}
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn columns(&self) -> Row {
        row([
            ("name", Datum::one(&self.name)),
            ("other_config", Datum::map(&self.config)),
            ("external_ids", Datum::map(&self.labels.0)),
        ])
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
    const COLUMNS: &'static [&'static str] = &["name", "type", "addresses", "options", "external_ids"];
    const OWNER: &'static str = NETWORK;

    fn patch(&mut self, column: &str, difference: Datum) {
        match column {
            "name" => self.name = difference.string().unwrap_or_default(),
            "type" => self.kind = difference.string().unwrap_or_default(),
            "addresses" => toggle(&mut self.addresses, difference.strings()),
            "options" => patch_map(&mut self.options, difference),
            "external_ids" => patch_map(&mut self.labels.0, difference),
            _ => {}
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn is_adoptable(&self) -> bool {
        self.name.starts_with(Self::PEER)
    }

    fn columns(&self) -> Row {
        row([
            ("name", Datum::one(&self.name)),
            ("type", Datum::one(&self.kind)),
            ("addresses", Datum::set(&self.addresses)),
            ("options", Datum::map(&self.options)),
            ("external_ids", Datum::map(&self.labels.0)),
        ])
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
    const COLUMNS: &'static [&'static str] = &["name", "ports"];

    fn patch(&mut self, column: &str, difference: Datum) {
        match column {
            "name" => self.name = difference.string().unwrap_or_default(),
            "ports" => toggle(&mut self.ports, difference.uuids()),
            _ => {}
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn columns(&self) -> Row {
        row([("name", Datum::one(&self.name)), ("external_ids", Datum::map(&self.labels.0))])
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
    const COLUMNS: &'static [&'static str] = &["name", "mac", "networks", "external_ids"];
    const OWNER: &'static str = NETWORK;

    fn patch(&mut self, column: &str, difference: Datum) {
        match column {
            "name" => self.name = difference.string().unwrap_or_default(),
            "mac" => self.mac = difference.string().unwrap_or_default(),
            "networks" => toggle(&mut self.networks, difference.strings()),
            "external_ids" => patch_map(&mut self.labels.0, difference),
            _ => {}
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn columns(&self) -> Row {
        row([
            ("name", Datum::one(&self.name)),
            ("mac", Datum::one(&self.mac)),
            ("networks", Datum::set(&self.networks)),
            ("external_ids", Datum::map(&self.labels.0)),
        ])
    }

    fn key(&self) -> Option<String> {
        Some(self.name.clone())
    }
}
