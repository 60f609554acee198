//! Others' ACLs, as far as they drop all that a port sends to some destinations. Those of NetworkPolicies are left out, as
//! the policies themselves tell more.

use std::{cmp::Reverse, collections::BTreeSet};

use ovsdb::Uuid;

use super::{
    Crossing, Direction,
    acl_match::{Holds, Names, Packets, holds},
    records::{AclRule, AddressSet, PortGroup},
    table::Table,
    topology::Switching,
};
use crate::api::net::NetSet;

/// kube-ovn's tier and highest priority for NetworkPolicies.
const NETWORK_POLICIES: (i64, Reverse<u16>) = (2, Reverse(2001));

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

    pub fn dropping(&self, crossing: &Crossing) -> Option<String> {
        let Crossing { port, direction, source, destinations, has_policy } = *crossing;
        let uuid = *self.switching.ports.rows(port).first()?;
        let of_switches = self.switching.switches_of(uuid).flat_map(|switch| {
            let name = self.switching.switches.name(switch).unwrap_or_default();
            self.switching.acls.children(switch).into_iter().map(move |acl| (acl, "switch", name))
        });
        let groups = self.groups_with_acls.iter().filter_map(|it| self.port_groups.get(*it));
        let of_groups = (groups.filter(|group| group.ports.contains(&uuid)))
            .flat_map(|group| group.acls.iter().map(|acl| (*acl, "port group", group.name.as_str())));
        let mut acls: Vec<(&AclRule, &str, &str)> = (of_switches.chain(of_groups))
            .filter_map(|(acl, kind, name)| Some((self.acls.get(acl)?, kind, name)))
            .filter(|(acl, ..)| acl.direction == direction.as_str())
            .filter(|(acl, ..)| !has_policy || (acl.tier, Reverse(acl.priority)) < NETWORK_POLICIES)
            // Postern's own pass on a replica's port ends that tier.
            .filter(|(acl, ..)| direction == Direction::FromLport || acl.tier != 1)
            .collect();
        acls.sort_by_key(|(acl, ..)| (acl.tier, Reverse(acl.priority), acl.drops(), &acl.expression));

        let port = (if direction == Direction::FromLport { "inport" } else { "outport" }, port);
        // ACLs before and after load balancing are two stages, and either can drop.
        let drop_of = |transport| {
            let packets = Packets { source, destinations, transport, port };
            [false, true].into_iter().find_map(|stage| {
                let (mut passed, mut of_stage) =
                    (None, acls.iter().filter(|(acl, ..)| acl.is_after_balancing() == stage));
                let verdict = of_stage.find(|(acl, ..)| match holds(&acl.expression, packets, self) {
                    _ if passed == Some(acl.tier) => false,
                    Holds::Never => false,
                    _ if acl.action == "pass" => {
                        passed = Some(acl.tier);
                        false
                    }
                    held => held == Holds::Always || !acl.drops(),
                });
                verdict.filter(|(acl, ..)| acl.drops())
            })
        };
        let (acl, kind, name) = drop_of("tcp").filter(|_| drop_of("udp").is_some())?;
        Some(format!("the ACL at priority {} of {kind} {name} ({:.200})", acl.priority, acl.expression))
    }
}
