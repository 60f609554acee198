//! A model ovsdb-server, with as much of RFC 7047 and of OVN's northbound schema as Postern uses.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb::{Atom, Change, Datum, Error, Schema, Uuid};
use serde_json::{Map, Value, json};

const TABLES: [(&str, &str); 11] = [
    ("ACL", "direction tier priority match action label options external_ids"),
    ("Address_Set", "name addresses external_ids"),
    ("BFD", "logical_port dst_ip min_rx min_tx detect_mult options status external_ids"),
    ("Logical_Router", "name ports policies"),
    (
        "Logical_Router_Policy",
        "priority match action nexthop nexthops bfd_sessions options chain jump_chain external_ids",
    ),
    ("Logical_Router_Port", "name status"),
    ("Logical_Switch", "name ports qos_rules acls"),
    ("Logical_Switch_Port", "name type addresses dynamic_addresses external_ids"),
    ("NB_Global", "nb_cfg sb_cfg hv_cfg"),
    ("Port_Group", "name ports acls external_ids"),
    ("QoS", "direction priority match action bandwidth external_ids"),
];
/// A table, a column of references, the table that they refer to, and whether they keep its rows alive.
const REFERENCES: [(&str, &str, &str, bool); 8] = [
    ("Logical_Router", "policies", "Logical_Router_Policy", true),
    ("Logical_Router", "ports", "Logical_Router_Port", true),
    ("Logical_Switch", "ports", "Logical_Switch_Port", true),
    ("Logical_Switch", "qos_rules", "QoS", true),
    ("Logical_Switch", "acls", "ACL", true),
    ("Port_Group", "acls", "ACL", true),
    ("Port_Group", "ports", "Logical_Switch_Port", false),
    ("Logical_Router_Policy", "bfd_sessions", "BFD", false),
];
const UNIQUE: [(&str, &[&str]); 3] =
    [("Address_Set", &["name"]), ("Port_Group", &["name"]), ("BFD", &["logical_port", "dst_ip"])];

/// Whether an update of the column gives the members that came or went, and not its new value.
fn is_set(column: &str) -> bool {
    matches!(column, "addresses" | "ports" | "policies" | "qos_rules" | "acls" | "nexthops" | "bfd_sessions")
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar {
    Text(String),
    Number(i64),
    Row(Uuid),
}

/// A map or, with no values, a set. Columns that are empty or have their default are not stored.
type Column = BTreeMap<Scalar, Option<Scalar>>;
pub type Row = BTreeMap<String, Column>;
type Named = BTreeMap<String, Uuid>;

/// A row that a transaction changed.
pub struct Changed {
    pub table: &'static str,
    pub uuid: Uuid,
    /// As it was or, for a new one, as it is.
    pub row: Row,
    pub change: Change,
}

/// A transaction whose inserts name their UUIDs, so that a real server can repeat it, and whether it committed.
pub type Recorded = (Vec<Value>, bool);

#[derive(Default)]
pub struct Database {
    tables: BTreeMap<&'static str, BTreeMap<Uuid, Row>>,
    /// The rows that the transaction under way has touched, as they were.
    before: BTreeMap<(&'static str, Uuid), Option<Row>>,
    serial: u64,
    pub history: Vec<Recorded>,
}

pub fn schema() -> Schema {
    let table = |columns: &str| json!({"columns": columns.split(' ').map(|name| (name.to_owned(), Value::Null)).collect::<Map<_, _>>()});
    serde_json::from_value(json!({"tables": TABLES.iter().map(|(name, columns)| ((*name).to_owned(), table(columns))).collect::<Map<_, _>>()})).unwrap()
}

fn scalar(value: &Value, named: &Named) -> Scalar {
    match value {
        Value::String(text) => Scalar::Text(text.clone()),
        Value::Number(number) => Scalar::Number(number.as_i64().unwrap()),
        pair if pair[0] == "uuid" => Scalar::Row(pair[1].as_str().unwrap().parse().unwrap()),
        pair => Scalar::Row(named[pair[1].as_str().unwrap()]),
    }
}

fn column(value: &Value, named: &Named) -> Column {
    let items = || value[1].as_array().unwrap().iter();
    match value[0].as_str() {
        Some("set") => items().map(|item| (scalar(item, named), None)).collect(),
        Some("map") => items().map(|pair| (scalar(&pair[0], named), Some(scalar(&pair[1], named)))).collect(),
        _ if *value == "" || *value == 0 => Column::new(),
        _ => [(scalar(value, named), None)].into(),
    }
}

fn datum<'a>(entries: impl Iterator<Item = (&'a Scalar, &'a Option<Scalar>)>) -> Datum {
    let atom = |scalar: &Scalar| match scalar {
        Scalar::Text(text) => Atom::from(text),
        Scalar::Number(number) => Atom::from(*number),
        Scalar::Row(uuid) => Atom::from(*uuid),
    };
    let entries: Vec<_> = entries.collect();
    if entries.iter().any(|(_, value)| value.is_some()) {
        Datum::Map(entries.into_iter().map(|(key, value)| (atom(key), atom(value.as_ref().unwrap()))).collect())
    } else {
        Datum::Set(entries.into_iter().map(|(member, _)| atom(member)).collect())
    }
}

/// What a monitor is told: see [`Change::Modify`].
fn difference(old: &Row, new: &Row) -> ovsdb::Row {
    let (none, mut changed) = (Column::new(), ovsdb::Row::new());
    for name in old.keys().chain(new.keys()) {
        let (old, new) = (old.get(name).unwrap_or(&none), new.get(name).unwrap_or(&none));
        if old != new {
            let is_scalar = !is_set(name) && old.values().chain(new.values()).all(Option::is_none);
            let came = new.iter().filter(|(key, value)| old.get(key) != Some(value));
            let went = old.iter().filter(|(key, _)| !is_scalar && !new.contains_key(key));
            changed.insert(name.clone().into(), datum(came.chain(went)));
        }
    }
    changed
}

/// The value of a column that holds one string.
pub fn text<'a>(row: &'a Row, column: &str) -> &'a str {
    if let Some(Scalar::Text(text)) = row.get(column).and_then(|it| it.keys().next()) { text } else { "" }
}

pub fn is_posterns(row: &Row) -> bool {
    let vendor = row.get("external_ids").and_then(|ids| ids.get(&Scalar::Text("vendor".into())));
    vendor == Some(&Some(Scalar::Text("postern".into())))
}

impl Database {
    pub fn rows(&self, table: &str) -> impl Iterator<Item = (Uuid, &Row)> {
        self.tables.get(table).into_iter().flatten().map(|(uuid, row)| (*uuid, row))
    }

    /// Every row, as a new monitor is told of it.
    pub fn contents(&self) -> impl Iterator<Item = (&'static str, Uuid, Change)> {
        let inserted = |row| Change::Insert(difference(&Row::new(), row));
        self.tables
            .iter()
            .flat_map(move |(table, rows)| rows.iter().map(move |(uuid, row)| (*table, *uuid, inserted(row))))
    }

    /// All or nothing. Locks are the caller's to check.
    pub fn transact(&mut self, mut operations: Vec<Value>) -> Result<Vec<Changed>, Error> {
        operations.retain(|operation| operation["table"].is_string());
        let mut named = Named::new();
        for operation in operations.iter_mut().filter(|operation| operation["op"] == "insert") {
            self.serial += 1;
            // Real UUIDs say nothing of the order in which rows were made.
            let uuid = format!(
                "{:08x}-0000-4000-8000-{:012x}",
                self.serial.wrapping_mul(0x9e37_79b9) & 0xffff_ffff,
                self.serial
            );
            named.extend(operation["uuid-name"].as_str().map(|name| (name.into(), uuid.parse().unwrap())));
            operation["uuid"] = uuid.into();
        }
        let result =
            operations.iter().try_for_each(|operation| self.perform(operation, &named)).and_then(|()| self.finish());
        self.history.push((operations, result.is_ok()));
        let mut changes = Vec::new();
        for ((table, uuid), old) in std::mem::take(&mut self.before) {
            let rows = self.tables.entry(table).or_default();
            match (old, rows.get(&uuid)) {
                (Some(old), _) if result.is_err() => drop(rows.insert(uuid, old)),
                (None, _) if result.is_err() => drop(rows.remove(&uuid)),
                (old, new) if old.as_ref() == new => {}
                (Some(row), Some(new)) => {
                    changes.push(Changed { table, uuid, change: Change::Modify(difference(&row, new)), row });
                }
                (None, Some(new)) => changes.push(Changed {
                    table,
                    uuid,
                    change: Change::Insert(difference(&Row::new(), new)),
                    row: new.clone(),
                }),
                (old, None) => {
                    changes.push(Changed { table, uuid, change: Change::Delete, row: old.unwrap_or_default() });
                }
            }
        }
        result.map(|()| changes)
    }

    fn perform(&mut self, operation: &Value, named: &Named) -> Result<(), Error> {
        let table = TABLES.iter().find(|(name, _)| operation["table"] == *name).unwrap().0;
        let columns = |row: &Value| {
            row.as_object()
                .into_iter()
                .flatten()
                .map(|(name, value)| (name.clone(), column(value, named)))
                .collect::<Row>()
        };
        let (verb, list) =
            (operation["op"].as_str().unwrap(), |field: &str| operation[field].as_array().into_iter().flatten());
        let chosen = if verb == "insert" {
            vec![operation["uuid"].as_str().unwrap().parse().unwrap()]
        } else {
            self.select(table, &operation["where"], named)
        };
        if verb == "wait" {
            let is_there = |wanted: &Value| {
                let mut wanted = columns(wanted);
                let Some((Scalar::Row(uuid), _)) = wanted.remove("_uuid").unwrap().pop_first() else { return false };
                chosen.contains(&uuid)
                    && wanted.iter().all(|(name, value)| {
                        self.tables[table][&uuid].get(name) == Some(value).filter(|it| !it.is_empty())
                    })
            };
            let holds = list("rows").count() == chosen.len() && list("rows").all(is_there);
            return if holds { Ok(()) } else { Err(Error::Conflict { table }) };
        }
        for uuid in chosen {
            self.edit(table, uuid, |row| {
                row.extend(columns(&operation["row"]));
                for mutation in list("mutations") {
                    let (present, mut value) =
                        (row.entry(mutation[0].as_str().unwrap().into()).or_default(), column(&mutation[2], named));
                    match (mutation[1].as_str().unwrap(), present.keys().next()) {
                        ("delete", _) => present.retain(|member, _| !value.contains_key(member)),
                        ("+=", Some(Scalar::Number(count))) => *present = [(Scalar::Number(count + 1), None)].into(),
                        _ => present.append(&mut value),
                    }
                }
                verb != "delete"
            });
        }
        Ok(())
    }

    fn select(&self, table: &str, conditions: &Value, named: &Named) -> Vec<Uuid> {
        let conditions = conditions.as_array().unwrap().iter();
        let conditions: Vec<_> =
            conditions.map(|it| (it[0].as_str().unwrap(), it[1].as_str().unwrap(), column(&it[2], named))).collect();
        let meets = |(uuid, row): &(Uuid, &Row)| {
            conditions.iter().all(|(name, function, value)| {
                let has = |member: &Scalar| {
                    if *name == "_uuid" {
                        *member == Scalar::Row(*uuid)
                    } else {
                        row.get(*name).is_some_and(|it| it.contains_key(member))
                    }
                };
                value.keys().all(|member| has(member) != (*function == "excludes"))
            })
        };
        self.rows(table).filter(meets).map(|(uuid, _)| uuid).collect()
    }

    /// `edit` returns whether the row stays.
    fn edit(&mut self, table: &'static str, uuid: Uuid, edit: impl FnOnce(&mut Row) -> bool) {
        let rows = self.tables.entry(table).or_default();
        self.before.entry((table, uuid)).or_insert_with(|| rows.get(&uuid).cloned());
        let mut row = rows.remove(&uuid).unwrap_or_default();
        if edit(&mut row) {
            row.retain(|_, column| !column.is_empty());
            rows.insert(uuid, row);
        }
    }

    /// Collects garbage, drops weak references to rows that are gone, and checks the rest.
    fn finish(&mut self) -> Result<(), Error> {
        for (parents, column, children, is_strong) in REFERENCES {
            if !self.before.keys().any(|(table, _)| [parents, children].contains(table)) {
                continue;
            }
            let referred = |row: &Row| row.get(column).into_iter().flat_map(Column::keys).cloned().collect::<Vec<_>>();
            let present: BTreeSet<Scalar> = self.rows(children).map(|(uuid, _)| Scalar::Row(uuid)).collect();
            let dangling: Vec<Uuid> = self
                .rows(parents)
                .filter(|(_, row)| referred(row).iter().any(|it| !present.contains(it)))
                .map(|(uuid, _)| uuid)
                .collect();
            if is_strong && !dangling.is_empty() {
                return Err(Error::Refused {
                    what: "the transaction".into(),
                    reason: "referential integrity violation".into(),
                });
            }
            for uuid in dangling {
                self.edit(parents, uuid, |row| {
                    row.get_mut(column).map(|members| members.retain(|it, _| present.contains(it))).is_some()
                });
            }
            let holders = REFERENCES.into_iter().filter(|(_, _, table, is_strong)| *table == children && *is_strong);
            let columns =
                holders.flat_map(|(table, column, ..)| self.rows(table).filter_map(move |(_, row)| row.get(column)));
            let held: BTreeSet<Scalar> = columns.flat_map(Column::keys).cloned().collect();
            for garbage in present.difference(&held).filter(|_| is_strong) {
                let Scalar::Row(uuid) = garbage else { continue };
                self.edit(children, *uuid, |_| false);
            }
        }
        for (table, columns) in UNIQUE {
            let mut seen = BTreeSet::new();
            if !self.rows(table).all(|(_, row)| seen.insert(columns.iter().map(|it| text(row, it)).collect::<Vec<_>>()))
            {
                return Err(Error::Constraint(format!("constraint violation in {table}")));
            }
        }
        Ok(())
    }
}
