//! The difference between a Network's present and wanted rows, as operations. No I/O.

use std::collections::BTreeSet;

use ring::digest::{SHA256, digest};

use super::{
    Intent, NetworkCache, Segment,
    records::{Parent, Router, RouterPort, Switch, SwitchPort},
};
use crate::ovn::{
    Obstacle, Owner, Transaction,
    draft::{Draft, Edits},
    labels::{Labels, NETWORK, VENDOR},
    record::Record,
    table::Table,
};
use ovsdb::{Atom, Condition, Datum, Mutation, Operation, Row, Uuid};

/// The label by which ovn4nfv knows its router.
const CLUSTER_ROUTER: (&str, &str) = ("ovn4nfv-cluster-router", "yes");

type Found<'a, R> = Option<(Uuid, &'a R)>;

/// The rows that a segment has, or can adopt.
struct Present<'a> {
    switch: Found<'a, Switch>,
    peer: Found<'a, SwitchPort>,
    port: Found<'a, RouterPort>,
}

impl Present<'_> {
    fn rows(&self) -> impl Iterator<Item = Uuid> {
        [self.switch.map(|row| row.0), self.peer.map(|row| row.0), self.port.map(|row| row.0)].into_iter().flatten()
    }
}

impl NetworkCache {
    /// What turns the owner's present rows into the intended ones. Rows are the owner's by its key, whatever UID they
    /// carry. Keys that others put into their maps stay.
    pub fn converge(&self, owner: &Owner, intent: &Intent) -> Result<Transaction, Obstacle> {
        let nothing = Edits::default();
        let mut draft = Draft::new(&nothing, self, owner);
        match intent {
            Intent::Keep { router, segments } => draft.keep(router, segments)?,
            Intent::Remove { unmarked, force } => {
                let adopted = unmarked.iter().filter_map(|segment| draft.present(segment).ok());
                let adopted = adopted.flat_map(|present| present.rows().collect::<Vec<_>>());
                let rows = draft.owned().into_iter().chain(adopted).collect();
                draft.remove(&rows, *force)?;
            }
        }
        Ok(Transaction::of(draft.edits))
    }
}

impl<'a> Draft<'a, NetworkCache> {
    fn keep(&mut self, name: &str, segments: &[Segment]) -> Result<(), Obstacle> {
        let router = match named(&self.northbound.routers, name)[..] {
            [] => None,
            [router] => Some(router),
            _ => return Err(Obstacle::AmbiguousRouter(name.to_owned())),
        };
        let (mut surplus, mut arriving) = (self.owned(), Vec::new());
        for segment in segments {
            let present = self.present(segment)?;
            self.check_subnet(segment, &present, router)?;
            self.check_gateway(segment, &present)?;
            for row in present.rows() {
                surplus.remove(&row);
            }
            let mac = present.port.map(|(_, port)| port.mac.clone()).filter(|mac| is_mac(mac));
            let mac = mac.unwrap_or_else(|| derived_mac(&segment.router_port));
            let peer = self.peer(segment, present.peer, &mac);
            let peer = self.arrival(&self.northbound.switches, present.switch, &segment.peer(), peer);
            self.switch(segment, present.switch, peer);

            let networks = [segment.gateway.to_string()].into();
            let labels = self.marks(present.port);
            let port = RouterPort { name: segment.router_port.clone(), mac, networks, labels };
            let port = self.put(&segment.router_port, present.port, &port);
            arriving.extend(self.arrival(&self.northbound.routers, router, &segment.router_port, port));
        }
        self.router(name, router, arriving);
        self.remove(&surplus, false)
    }

    fn owned(&self) -> BTreeSet<Uuid> {
        let (NetworkCache { switches, switch_ports, router_ports, .. }, key) = (self.northbound, &self.owner.key);
        let ports = switch_ports.of(key).map(|row| row.0).chain(router_ports.of(key).map(|row| row.0));
        switches.of(key).map(|row| row.0).chain(ports).collect()
    }

    fn present(&self, segment: &Segment) -> Result<Present<'a>, Obstacle> {
        let NetworkCache { switches, switch_ports, router_ports, .. } = self.northbound;
        let mut namesakes = named(switches, &segment.switch);
        // A switch of ours that someone renamed has pods' ports, so it gets its name back.
        let is_renamed = |(_, switch): &(Uuid, &Switch)| switch.gateway() == Some(segment.gateway);
        let renamed = switches.of(&self.owner.key).find(is_renamed).filter(|_| namesakes.is_empty());
        let switch = namesakes.pop().or(renamed);
        if !namesakes.is_empty() {
            return Err(Obstacle::Foreign { table: Switch::TABLE, key: segment.switch.clone() });
        }
        if let Some((_, switch)) = switch
            && self.is_unmarked(&segment.switch, switch)?
            && (switch.gateway() != Some(segment.gateway) || switch.subnets().any(|net| net != segment.subnet()))
        {
            let shown = |value: Option<&str>| value.unwrap_or("none").to_owned();
            let (subnet, gateway) =
                (shown(switch.config.get("subnet").map(String::as_str)), shown(switch.labels.get(Switch::GATEWAY)));
            let found = format!("the subnet {subnet} and the gateway {gateway}");
            return Err(Obstacle::Unlike { switch: segment.switch.clone(), found });
        }
        let peer = self.port(switch_ports, &segment.peer(), |uuid, _| {
            switch.is_some_and(|(_, switch)| switch.ports.contains(&uuid))
        })?;
        let port = self.port(router_ports, &segment.router_port, |_, port| port.gateways().eq([segment.gateway]))?;
        Ok(Present { switch, peer, port })
    }

    /// The port of this name, if it is the owner's, or nobody's and `fits`.
    fn port<R: Record>(
        &self,
        table: &'a Table<R>,
        name: &str,
        fits: impl Fn(Uuid, &R) -> bool,
    ) -> Result<Found<'a, R>, Obstacle> {
        match table.find(name) {
            Some((uuid, port)) if self.is_unmarked(name, port)? && !fits(uuid, port) => {
                Err(Obstacle::Foreign { table: R::TABLE, key: name.to_owned() })
            }
            found => Ok(found),
        }
    }

    /// Fails for a row that another Network or another program has marked.
    fn is_unmarked<R: Record>(&self, name: &str, record: &R) -> Result<bool, Obstacle> {
        let (table, key) = (R::TABLE, name.to_owned());
        match (record.owner(), record.labels().get(VENDOR.0)) {
            (Some(owner), _) if owner == self.owner.key => Ok(false),
            (Some(owner), _) => Err(Obstacle::NameInUse { table, key, owner }),
            (None, Some(vendor)) if vendor != VENDOR.1 => Err(Obstacle::Foreign { table, key }),
            (None, _) => Ok(true),
        }
    }

    /// A subnet may change only while no port has an address from it, and only to a range that the router lacks.
    fn check_subnet(&mut self, segment: &Segment, present: &Present, router: Found<Router>) -> Result<(), Obstacle> {
        let subnet = segment.subnet();
        // While any row still names the wanted subnet, a difference is drift and not a new subnet.
        let is_served = present.port.into_iter().flat_map(|(_, port)| port.gateways()).any(|net| net.trunc() == subnet);
        if let Some((uuid, switch)) = present.switch
            && !is_served
            && switch.subnets().all(|net| net != subnet)
        {
            self.require_vacant(uuid, switch, present.peer.map(|row| row.0))?;
        }
        let (own, Some((_, router))) = (present.port.map(|row| row.0), router) else { return Ok(()) };
        if is_served && own.is_some_and(|port| router.ports.contains(&port)) {
            return Ok(());
        }
        let others = router.ports.iter().filter(|port| Some(**port) != own);
        let others = others.filter_map(|port| self.northbound.router_ports.get(*port));
        for port in others.filter(|port| port.owner().as_ref() != Some(&self.owner.key)) {
            if let Some(other) = port.gateways().find(|net| net.contains(&subnet) || subnet.contains(net)) {
                return Err(Obstacle::Overlap { subnet, other: other.trunc(), port: port.name.clone() });
            }
        }
        Ok(())
    }

    /// Pods keep the gateway that they started with. Where only one of the two rows names another, that is drift.
    fn check_gateway(&mut self, segment: &Segment, present: &Present) -> Result<(), Obstacle> {
        let Some(((uuid, switch), (_, port))) = present.switch.zip(present.port) else { return Ok(()) };
        let Some(old) = switch.gateway().filter(|old| *old != segment.gateway && port.gateways().eq([*old])) else {
            return Ok(());
        };
        self.require_vacant(uuid, switch, present.peer.map(|row| row.0)).map_err(|obstacle| match obstacle {
            Obstacle::Occupied { switch, port } => Obstacle::GatewayInUse { switch, port, gateway: old.addr() },
            other => other,
        })
    }

    fn require_vacant(&mut self, uuid: Uuid, switch: &Switch, peer: Option<Uuid>) -> Result<(), Obstacle> {
        let ports = switch.ports.iter().filter(|port| Some(**port) != peer);
        let ports = ports.filter_map(|port| self.northbound.switch_ports.get(*port));
        if let Some(port) = ports.filter(|port| port.owner().is_none()).map(|port| &port.name).min() {
            return Err(Obstacle::Occupied { switch: switch.name.clone(), port: port.clone() });
        }
        let ports = Row::from([("ports".into(), Datum::set(switch.ports.iter().copied()))]);
        self.edits.guards.push(Operation::expect(Switch::TABLE, vec![Condition::row(uuid)], [(uuid, ports)]));
        Ok(())
    }

    fn peer(&mut self, segment: &Segment, present: Found<SwitchPort>, mac: &str) -> Atom {
        let mut options = present.map(|(_, port)| port.options.clone()).unwrap_or_default();
        options.insert("router-port".into(), segment.router_port.clone());
        let (name, addresses, labels) = (segment.peer(), [mac.to_owned()].into(), self.marks(present));
        self.put(&segment.peer(), present, &SwitchPort { name, kind: "router".into(), addresses, options, labels })
    }

    fn switch(&mut self, segment: &Segment, present: Found<Switch>, peer: Option<Atom>) {
        let mut config = present.map(|(_, switch)| switch.config.clone()).unwrap_or_default();
        config.retain(|key, _| !["subnet", "exclude_ips", "ipv6_prefix"].contains(&key.as_str()));
        config.extend(segment.allocation().into_iter().map(|(key, value)| (key.to_owned(), value)));
        let labels = self.marks(present).with(Switch::GATEWAY, &segment.gateway.to_string());
        let wanted = Switch { name: segment.switch.clone(), config, labels, ports: BTreeSet::new() };
        let ports = peer.into_iter().collect();
        let Some((uuid, switch)) = present else { return self.create(&wanted, ports) };
        self.guard_name::<Switch>(&wanted.name, Some(uuid).filter(|_| switch.name == wanted.name));
        self.put(&wanted.name, present, &wanted);
        self.attach::<Switch>(uuid, ports);
    }

    fn router(&mut self, name: &str, present: Found<Router>, ports: Vec<Atom>) {
        let Some((uuid, _)) = present else {
            let labels = Labels::from_iter([VENDOR, CLUSTER_ROUTER]);
            return self.create(&Router { name: name.into(), labels, ports: BTreeSet::new() }, ports);
        };
        self.guard_name::<Router>(name, Some(uuid));
        self.attach::<Router>(uuid, ports);
    }

    fn remove(&mut self, rows: &BTreeSet<Uuid>, force: bool) -> Result<(), Obstacle> {
        let NetworkCache { switches, switch_ports, routers, router_ports, .. } = self.northbound;
        for &uuid in rows {
            if let Some(switch) = switches.get(uuid) {
                if !force {
                    self.require_vacant(uuid, switch, switch.ports.intersection(rows).next().copied())?;
                }
                self.guard_unchanged(uuid, switch);
                self.delete::<Switch>(uuid, &switch.name, "");
            } else if let Some(port) = switch_ports.get(uuid) {
                self.guard_unchanged(uuid, port);
                self.note::<SwitchPort>("delete", &port.name, "");
                self.unlink(switches, uuid);
            } else if let Some(port) = router_ports.get(uuid) {
                self.guard_unchanged(uuid, port);
                self.note::<RouterPort>("delete", &port.name, "");
                self.unlink(routers, uuid);
            }
        }
        Ok(())
    }

    fn marks<R: Record>(&self, present: Found<R>) -> Labels {
        present.map(|(_, row)| row.labels().clone()).unwrap_or_default().marked(NETWORK, self.owner)
    }

    /// Updates or inserts a row, and returns how to refer to it.
    fn put<R: Record>(&mut self, name: &str, present: Found<R>, wanted: &R) -> Atom {
        let Some((uuid, present)) = present else {
            self.guard_name::<R>(name, None);
            return self.insert::<R>(name, wanted.columns());
        };
        self.guard_unchanged(uuid, present);
        self.update(uuid, name, present, wanted.columns());
        uuid.into()
    }

    fn create<P: Parent>(&mut self, wanted: &P, ports: Vec<Atom>) {
        let mut columns = wanted.columns();
        columns.insert("ports".into(), Datum::Set(ports));
        self.guard_name::<P>(wanted.name(), None);
        self.insert::<P>(wanted.name(), columns);
    }

    /// Returns the port if `parent` has yet to get it, and then takes it from any other.
    fn arrival<P: Parent>(&mut self, parents: &Table<P>, parent: Found<P>, name: &str, port: Atom) -> Option<Atom> {
        if let Atom::Uuid(uuid) = port {
            if parent.is_some_and(|(_, parent)| parent.ports().contains(&uuid)) {
                return None;
            }
            self.edits.notes.push(format!("{}: move the port {name} to its {}", self.owner.key, P::TABLE));
            self.unlink(parents, uuid);
        }
        Some(port)
    }

    fn attach<P: Parent>(&mut self, parent: Uuid, ports: Vec<Atom>) {
        if !ports.is_empty() {
            let mutation = Mutation::insert("ports", Datum::Set(ports));
            self.edits.writes.push(Operation::mutate(P::TABLE, parent, vec![mutation]));
        }
    }

    /// The server deletes a port that nothing refers to.
    fn unlink<P: Parent>(&mut self, parents: &Table<P>, port: Uuid) {
        for (parent, _) in parents.iter().filter(|(_, parent)| parent.ports().contains(&port)) {
            let holds = vec![Condition::includes("ports", Datum::one(port)), Condition::row(parent)];
            self.edits.guards.push(Operation::expect(P::TABLE, holds, [(parent, Row::new())]));
            let mutation = Mutation::delete("ports", Datum::one(port));
            self.edits.writes.push(Operation::mutate(P::TABLE, parent, vec![mutation]));
        }
    }

    /// Requires that exactly this row, or none, has the name.
    fn guard_name<R: Record>(&mut self, name: &str, row: Option<Uuid>) {
        let by_name = vec![Condition::equals("name", Datum::one(name))];
        self.edits.guards.push(Operation::expect(R::TABLE, by_name, row.map(|uuid| (uuid, Row::new()))));
    }

    fn guard_unchanged<R: Record>(&mut self, uuid: Uuid, present: &R) {
        self.guard_row::<R>(uuid, present.columns());
    }
}

fn named<'a, P: Parent>(table: &'a Table<P>, name: &str) -> Vec<(Uuid, &'a P)> {
    table.iter().filter(|(_, row)| row.name() == name).collect()
}

fn is_mac(text: &str) -> bool {
    let is_byte = |byte: &str| byte.len() == 2 && byte.bytes().all(|digit| digit.is_ascii_hexdigit());
    text.len() == 17 && text.split(':').all(is_byte)
}

/// A port that is made again gets the MAC that pods remember. The prefix is ovn4nfv's.
fn derived_mac(name: &str) -> String {
    let hash = digest(&SHA256, name.as_bytes());
    let bytes = hash.as_ref();
    format!("00:00:00:{:02x}:{:02x}:{:02x}", bytes[0], bytes[1], bytes[2])
}
