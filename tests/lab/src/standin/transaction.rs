//! Rows that should exist, rows that do, and the transaction between them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::Json;
use crate::state::sha256;

pub const ROUTER: &str = "Logical_Router";
pub const SWITCH: &str = "Logical_Switch";
pub const ROUTER_PORT: &str = "Logical_Router_Port";
pub const SWITCH_PORT: &str = "Logical_Switch_Port";
pub const POLICY: &str = "Logical_Router_Policy";
pub const ROUTE: &str = "Logical_Router_Static_Route";
pub const CHASSIS: &str = "Gateway_Chassis";
pub const GROUP: &str = "Port_Group";
pub const ACL: &str = "ACL";
pub const BALANCER: &str = "Load_Balancer";
pub const TABLES: [&str; 10] = [ROUTER, SWITCH, ROUTER_PORT, SWITCH_PORT, POLICY, ROUTE, CHASSIS, GROUP, ACL, BALANCER];

/// The external ids by which the stand-in finds its rows, and knows that they are current.
const ID: &str = "stand-in-id";
const SUM: &str = "stand-in-sum";

/// The table and column that hold a table's rows, where others add rows to that column too.
fn holder(table: &str) -> Option<(&'static str, &'static str)> {
    match table {
        ROUTER_PORT => Some((ROUTER, "ports")),
        POLICY => Some((ROUTER, "policies")),
        ROUTE => Some((ROUTER, "static_routes")),
        SWITCH_PORT => Some((SWITCH, "ports")),
        CHASSIS => Some((ROUTER_PORT, "gateway_chassis")),
        _ => None,
    }
}

/// The rows of each of [`TABLES`].
pub struct Present(pub Vec<Vec<Value>>);

impl Present {
    fn rows(&self, table: &str) -> impl Iterator<Item = &Value> {
        TABLES.iter().zip(&self.0).filter(move |(name, _)| **name == table).flat_map(|(_, rows)| rows)
    }

    /// What kube-ovn does whenever it reconciles a custom Vpc: it removes the policies that it does not expect.
    pub fn sweep(&self, vpc: &str) -> impl Iterator<Item = Value> {
        let spared = |ids: &Value| {
            ["vpc-egress-gateway", "subnet", ID].iter().any(|id| !ids[id].text().is_empty())
                || ids["isU2ORoutePolicy"] == "true"
        };
        self.rows(POLICY).filter(move |policy| !spared(&policy["external_ids"])).map(move |policy| {
            let mutation = json!(["policies", "delete", ["uuid", policy["_uuid"]]]);
            json!({"op": "mutate", "table": ROUTER, "where": [["name", "==", vpc]], "mutations": [mutation]})
        })
    }

    /// A port that is kept for a virtual machine leaves every port group, whoever owns that.
    pub fn leave_groups(&self, port: &str) -> Option<Value> {
        let row = self.rows(SWITCH_PORT).find(|row| row["name"] == port)?;
        Some(
            json!({"op": "mutate", "table": GROUP, "where": [], "mutations": [["ports", "delete", ["uuid", row["_uuid"]]]]}),
        )
    }
}

/// What kube-ovn does as it starts, to whoever's rows.
pub fn at_start() -> [Value; 2] {
    let option = json!(["options", "insert", ["map", [["use_ct_inv_match", "false"]]]]);
    [
        json!({"op": "mutate", "table": "NB_Global", "where": [], "mutations": [option]}),
        json!({"op": "update", "table": ACL, "where": [["tier", "==", 0]], "row": {"tier": 2}}),
    ]
}

pub struct Row {
    table: &'static str,
    /// Also its `uuid-name`.
    pub id: String,
    parent: String,
    columns: Value,
    pub ids: Vec<(&'static str, String)>,
    /// Columns that refer to other rows, with the ids of those.
    pub references: Vec<(&'static str, Vec<String>)>,
    /// Left to the server, unless the row's place among others matters.
    pub uuid: Option<String>,
}

/// A row comes after its parent, and after the rows that it refers to.
#[derive(Default)]
pub struct Wanted(Vec<Row>);

/// A row is known by its name, or else by all of its columns.
pub fn id(table: &str, parent: &str, columns: &Value) -> String {
    let identity = columns.get("name").unwrap_or(columns);
    format!("row{:.16}", sha256(format!("{table} {parent} {identity}").as_bytes()))
}

impl Wanted {
    pub fn add(&mut self, table: &'static str, parent: &str, columns: Value) -> &mut Row {
        let (id, parent) = (id(table, parent, &columns), parent.into());
        self.0.retain(|row| table != ACL || row.id != id);
        self.0.push_mut(Row { table, id, parent, columns, ids: Vec::new(), references: Vec::new(), uuid: None })
    }

    /// Adds an ACL in the tier of kube-ovn's own, and returns its id. Those that leave a pod see real destinations.
    pub fn acl(&mut self, parent: &str, direction: &str, priority: u16, matches: &str, action: &str) -> String {
        let options = if direction == "from-lport" { json!([["apply-after-lb", "true"]]) } else { json!([]) };
        let columns = json!({
            "direction": direction, "priority": priority, "match": matches, "action": action, "tier": 2,
            "options": ["map", options],
        });
        self.add(ACL, parent, columns).id.clone()
    }

    pub fn operations(&self, present: &Present) -> Vec<Value> {
        let rows = TABLES.iter().flat_map(|table| present.rows(table).map(move |row| (*table, row)));
        let ours: BTreeMap<&str, (&str, &Value)> =
            rows.filter_map(|(table, row)| Some((row["external_ids"][ID].as_str()?, (table, row)))).collect();
        let reference =
            |id: &str| ours.get(id).map_or(json!(["named-uuid", id]), |(_, row)| json!(["uuid", row["_uuid"]]));
        let mut stale = ours.clone();
        let mut operations = Vec::new();
        for Row { table, id, parent, columns, ids, references, uuid } in &self.0 {
            let sum = format!("{:.16}", sha256(format!("{columns} {ids:?} {references:?}").as_bytes()));
            let existing = stale.remove(id.as_str());
            if existing.is_some_and(|(_, row)| row["external_ids"][SUM] == sum) {
                continue;
            }
            let mut row = columns.clone();
            let marks = [("vendor", "kube-ovn".into()), (ID, id.clone()), (SUM, sum)];
            row["external_ids"] = json!(["map", ids.iter().chain(&marks).collect::<Vec<_>>()]);
            for (column, targets) in references {
                row[column] = json!(["set", targets.iter().map(|target| reference(target)).collect::<Vec<_>>()]);
            }
            if existing.is_some() {
                operations.push(
                    json!({"op": "update", "table": table, "where": [["_uuid", "==", reference(id)]], "row": row}),
                );
                continue;
            }
            let insert = operations.push_mut(json!({"op": "insert", "table": table, "uuid-name": id, "row": row}));
            if let Some(uuid) = uuid {
                insert["uuid"] = uuid.as_str().into();
            }
            operations.extend(holder(table).map(|(holder, column)| {
                let mutation = json!([column, "insert", reference(id)]);
                json!({"op": "mutate", "table": holder, "where": [["name", "==", parent]], "mutations": [mutation]})
            }));
        }
        operations.extend(stale.into_iter().map(|(id, (table, _))| match holder(table) {
            Some((holder, column)) => {
                json!({"op": "mutate", "table": holder, "where": [], "mutations": [[column, "delete", reference(id)]]})
            }
            None => json!({"op": "delete", "table": table, "where": [["_uuid", "==", reference(id)]]}),
        }));
        operations
    }
}
