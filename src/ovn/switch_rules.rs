//! ACLs and `QoS` rules. Neither table is a root, so a row lives for as long as a port group or a switch refers to it.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb::{Atom, Uuid};

use super::{
    Acl, Direction, Mark, Northbound, Obstacle, Rows,
    draft::Draft,
    labels::Labels,
    northbound::SWITCH,
    record::Record,
    records::{AclRule, QosRule},
    table::Table,
};

/// Ahead of network policies, which are in tier 2. kube-ovn moves every ACL of tier 0 there when it starts.
const TIER: i64 = 1;
/// Only one rule applies to a packet, and ours decide where it goes.
const MARK_PRIORITY: u16 = 32000;

impl Draft<'_, Northbound> {
    /// Returns what the `acls` column of each port group should hold.
    pub fn acls<'r>(&mut self, wanted: &'r Rows) -> Result<BTreeMap<&'r str, Vec<Atom>>, Obstacle> {
        let mut groups: BTreeMap<&str, Vec<Atom>> = BTreeMap::new();
        for Acl { name, port_group, direction, priority, expression, verdict, label } in &wanted.acls {
            if !wanted.port_groups.contains_key(port_group) {
                return Err(Obstacle::Invalid(format!("the ACL {name:?} is of a port group that is not listed")));
            }
            let after_balancers =
                (*direction == Direction::FromLport).then(|| ("apply-after-lb".into(), "true".into()));
            let rule = AclRule {
                direction: direction.as_str().into(),
                tier: TIER,
                priority: *priority,
                expression: expression.clone(),
                action: verdict.as_str().into(),
                label: (*label).into(),
                options: after_balancers.into_iter().collect(),
                labels: Labels::of_policy(self.owner, name),
            };
            groups.entry(port_group).or_default().push(self.rule(&self.northbound.acls, &rule));
        }
        Ok(groups)
    }

    /// Switches that OVN lacks are left out.
    pub fn marks(&mut self, wanted: &[Mark]) {
        let Northbound { qos, switching, .. } = self.northbound;
        let rules_of = |switch| (SWITCH, switch, "qos_rules");
        let mut surplus: BTreeMap<Uuid, _> = qos.of(&self.owner.key).collect();
        for Mark { name, switches, expression, value } in wanted {
            let mut missing: BTreeSet<Uuid> =
                switches.iter().flat_map(|it| switching.switches.rows(it)).copied().collect();
            if missing.is_empty() {
                continue;
            }
            let rule = QosRule {
                direction: Direction::FromLport.as_str().into(),
                priority: MARK_PRIORITY,
                expression: expression.clone(),
                action: [("mark".into(), (*value).into())].into(),
                bandwidth: BTreeMap::new(),
                labels: Labels::of_policy(self.owner, name),
            };
            let reference = self.rule(qos, &rule);
            if let Atom::Uuid(uuid) = reference {
                surplus.remove(&uuid);
                let extra: Vec<Uuid> = switching.qos.parents(uuid).filter(|switch| !missing.remove(switch)).collect();
                if !extra.is_empty() || !missing.is_empty() {
                    self.note::<QosRule>("change", name, &format!(": switches +{} -{}", missing.len(), extra.len()));
                    self.guard_unchanged(qos, uuid);
                }
                self.edits.detach.extend(extra.into_iter().map(|switch| (rules_of(switch), uuid)));
            }
            self.edits.attach.extend(missing.into_iter().map(|switch| (rules_of(switch), reference.clone())));
        }
        for (uuid, present) in surplus {
            self.note::<QosRule>("delete", present.labels.policy_name(), "");
            self.guard_unchanged(qos, uuid);
            self.edits.detach.extend(switching.qos.parents(uuid).map(|switch| (rules_of(switch), uuid)));
        }
    }

    /// Makes the owner's row of this rule's name equal to it, and returns how to refer to the row.
    fn rule<R: Record>(&mut self, table: &Table<R>, wanted: &R) -> Atom {
        let name = wanted.labels().policy_name();
        let Some((uuid, present)) = table.of(&self.owner.key).find(|(_, row)| row.labels().policy_name() == name)
        else {
            return self.insert::<R>(name, wanted.columns());
        };
        if present.columns() != wanted.columns() {
            self.guard_unchanged(table, uuid);
            self.update(uuid, name, present, wanted.columns());
        }
        uuid.into()
    }

    fn guard_unchanged<R: Record>(&mut self, table: &Table<R>, uuid: Uuid) {
        if let Some(row) = table.get(uuid) {
            self.guard_row::<R>(uuid, row.columns());
        }
    }
}
