//! Others' ACLs, as far as they drop all that a port sends to some destinations. Those of NetworkPolicies are left out, as
//! the policies themselves tell more.

use std::{cmp::Reverse, collections::BTreeSet};

use ovsdb::Uuid;

use super::{
    AclEffect, Crossing, Direction,
    acl_match::{Holds, Names, Packets, holds},
    records::{AclRule, AddressSet, PortGroup},
    table::Table,
    topology::Switching,
};
use crate::api::net::NetSet;

/// kube-ovn's tier and highest priority for NetworkPolicies.
const NETWORK_POLICIES: (i64, Reverse<u16>) = (2, Reverse(2001));

/// An ACL, with the kind and the name of the row that has it.
type Placed<'a> = (&'a AclRule, &'a str, &'a str);

/// The tables that they are in.
pub(super) struct ForeignAcls<'a> {
    pub acls: &'a Table<AclRule>,
    pub address_sets: &'a Table<AddressSet>,
    pub port_groups: &'a Table<PortGroup>,
    /// The port groups that have such ACLs.
    pub groups_with_acls: &'a BTreeSet<Uuid>,
    pub switching: &'a Switching,
}

impl Names for ForeignAcls<'_> {
    fn is_member(&self, group: &str, port: &str) -> Holds {
        match self.port_groups.find(group) {
            Some((uuid, _)) if self.port_groups.is_partial(uuid) => Holds::Maybe,
            Some((_, group)) if self.switching.ports.rows(port).iter().any(|it| group.ports.contains(it)) => {
                Holds::Always
            }
            _ => Holds::Never,
        }
    }

    fn address_set(&self, name: &str) -> Option<(NetSet, bool)> {
        let (uuid, set) = self.address_sets.find(name)?;
        Some((set.networks().into_iter().collect(), !self.address_sets.is_partial(uuid)))
    }
}

impl ForeignAcls<'_> {
    pub fn exist(&self) -> bool {
        let has_ports = |group| self.port_groups.get(group).is_some_and(|group| !group.ports.is_empty());
        !self.switching.acls.is_empty() || self.groups_with_acls.iter().copied().any(has_ports)
    }

    pub fn effect(&self, crossing: &Crossing) -> AclEffect {
        let Crossing { port, direction, is_replica, source, destinations, has_policy } = *crossing;
        let Some(&uuid) = self.switching.ports.rows(port).first() else { return AclEffect::default() };
        let is_beside_policies = |acl: &AclRule| direction == Direction::ToLport || acl.is_after_balancing();
        let of_switches = self.switching.switches_of(uuid).flat_map(|switch| {
            let name = self.switching.switches.name(switch).unwrap_or_default();
            self.switching.acls.children(switch).into_iter().map(move |acl| (acl, "switch", name))
        });
        let groups = self.groups_with_acls.iter().filter_map(|it| self.port_groups.get(*it));
        let of_groups = (groups.filter(|group| group.ports.contains(&uuid)))
            .flat_map(|group| group.acls.iter().map(|acl| (*acl, "port group", group.name.as_str())));
        let mut acls: Vec<Placed> = (of_switches.chain(of_groups))
            .filter_map(|(acl, kind, name)| Some((self.acls.get(acl)?, kind, name)))
            .filter(|(acl, ..)| acl.direction == direction.as_str())
            .filter(|(acl, ..)| {
                !has_policy || !is_beside_policies(acl) || (acl.tier, Reverse(acl.priority)) < NETWORK_POLICIES
            })
            .filter(|(acl, ..)| !is_replica || acl.tier != 1)
            .collect();
        acls.sort_by_key(|(acl, ..)| (acl.tier, Reverse(acl.priority), acl.drops(), &acl.expression));

        let port = (if direction == Direction::FromLport { "inport" } else { "outport" }, port);
        // ACLs before and after load balancing are two stages, and either can drop.
        let [tcp, udp] = ["tcp", "udp"].map(|transport| {
            let packets = Packets { source, destinations, transport, port };
            [false, true]
                .map(|stage| self.deciding(acls.iter().filter(|it| it.0.is_after_balancing() == stage), packets))
        });
        let [tcp_drop, udp_drop] = [tcp, udp].map(|stages| stages.into_iter().flatten().find(|it| it.0.drops()));
        AclEffect {
            dropped_by: udp_drop.and(tcp_drop).map(|(acl, kind, name)| {
                format!("the ACL at priority {} of {kind} {name} ({:.200})", acl.priority, acl.expression)
            }),
            overrides_policies: tcp.iter().chain(&udp).flatten().any(|it| !it.0.drops() && is_beside_policies(it.0)),
        }
    }

    /// The first of one stage's ACLs that drops all of the packets, or may allow some.
    fn deciding<'a>(
        &self,
        mut ranked: impl Iterator<Item = &'a Placed<'a>>,
        packets: Packets,
    ) -> Option<&'a Placed<'a>> {
        let mut passed = None;
        ranked.find(|(acl, ..)| match holds(&acl.expression, packets, self) {
            _ if passed == Some(acl.tier) => false,
            Holds::Never => false,
            _ if acl.action == "pass" => {
                passed = Some(acl.tier);
                false
            }
            held => held == Holds::Always || !acl.drops(),
        })
    }
}
