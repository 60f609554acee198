//! The northbound rows that kube-ovn would keep, and the transaction that gets there.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::ipam::Lease;
use super::topology::{Subnet, Topology};
use super::{OVN, joined, mac};
use crate::addresses::{CONTROL, DEFAULT_VPC, Host, NODES};
use crate::api::Json;
use crate::state::sha256;

const ROUTER: &str = "Logical_Router";
const SWITCH: &str = "Logical_Switch";
const ROUTER_PORT: &str = "Logical_Router_Port";
const SWITCH_PORT: &str = "Logical_Switch_Port";
const POLICY: &str = "Logical_Router_Policy";
const ROUTE: &str = "Logical_Router_Static_Route";
const CHASSIS: &str = "Gateway_Chassis";
const GROUP: &str = "Port_Group";
pub const TABLES: [&str; 8] = [ROUTER, SWITCH, ROUTER_PORT, SWITCH_PORT, POLICY, ROUTE, CHASSIS, GROUP];

/// The external ids by which the stand-in finds its rows, and knows that they are current.
const ID: &str = "stand-in-id";
const SUM: &str = "stand-in-sum";

/// The table and column that hold the rows of a table that is not a root.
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

struct Row {
    table: &'static str,
    /// Also its `uuid-name`.
    id: String,
    parent: String,
    columns: Value,
    ids: Vec<(&'static str, String)>,
    /// The ids of a port group's ports.
    members: Vec<String>,
}

/// Parents come before their children.
#[derive(Default)]
pub struct Wanted(Vec<Row>);

fn field(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ip4" } else { "ip6" }
}

impl Wanted {
    pub fn new(topology: &Topology, leases: &BTreeMap<String, Lease>) -> Self {
        let mut wanted = Self::default();
        for (vpc, spec) in &topology.vpcs {
            wanted.add(ROUTER, "", json!({"name": vpc}));
            topology.subnets_of(vpc).for_each(|subnet| wanted.subnet(vpc, subnet));
            if let Some(port) = topology.bfd_subnet(vpc).map(Subnet::router_port) {
                let name = format!("{port}-{}", CONTROL.name);
                wanted.add(CHASSIS, &port, json!({"name": name, "chassis_name": CONTROL.name, "priority": 1}));
            }
            for route in spec["policyRoutes"].items() {
                let hops: Vec<&str> = super::list(route["nextHopIP"].text()).collect();
                let priority = route["priority"].as_u64().unwrap_or_default();
                wanted.policy(vpc, priority, route["match"].text(), route["action"].text(), &hops);
            }
        }
        let mut members: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (port, lease) in leases {
            let subnet = &topology.subnets[&lease.subnet];
            let Some(vpc) = &subnet.vpc else { continue };
            let addresses = format!("{} {}", lease.mac, joined(&lease.addresses, " "));
            let row = wanted.add(SWITCH_PORT, &subnet.name, json!({"name": port, "addresses": addresses}));
            row.ids = vec![("pod", format!("{}/{}", lease.namespace, lease.holder)), ("ls", subnet.name.clone())];
            if let Some(node) = lease.node.as_deref().filter(|_| vpc == DEFAULT_VPC && subnet.provider == OVN) {
                members.entry(node).or_default().push(row.id.clone());
            }
        }
        if let Some(join) = topology.subnets.get("join") {
            for (_, gateway) in &join.blocks {
                let everywhere = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
                wanted.add(ROUTE, DEFAULT_VPC, json!({"ip_prefix": everywhere, "nexthop": gateway}));
            }
            for node in NODES {
                wanted.node(node, members.remove(node.name).unwrap_or_default());
            }
        }
        wanted
    }

    /// A row is known by its name, or else by all of its columns.
    fn add(&mut self, table: &'static str, parent: &str, columns: Value) -> &mut Row {
        let identity = columns.get("name").unwrap_or(&columns);
        let id = format!("row{:.16}", sha256(format!("{table} {parent} {identity}").as_bytes()));
        self.0.push_mut(Row { table, id, parent: parent.into(), columns, ids: Vec::new(), members: Vec::new() })
    }

    fn policy(&mut self, vpc: &str, priority: u64, matches: &str, action: &str, hops: &[&str]) -> &mut Row {
        self.add(
            POLICY,
            vpc,
            json!({"priority": priority, "match": matches, "action": action, "nexthops": ["set", hops]}),
        )
    }

    fn subnet(&mut self, vpc: &str, subnet: &Subnet) {
        let (name, port) = (&subnet.name, subnet.router_port());
        let networks = subnet.blocks.iter().map(|(network, gateway)| format!("{gateway}/{}", network.prefix_len()));
        self.add(SWITCH, "", json!({"name": name}));
        self.add(
            ROUTER_PORT,
            vpc,
            json!({"name": port, "mac": mac(&port), "networks": ["set", networks.collect::<Vec<_>>()]}),
        );
        let options = json!(["map", [["router-port", port]]]);
        let peer =
            json!({"name": format!("{name}-{vpc}"), "type": "router", "addresses": "router", "options": options});
        self.add(SWITCH_PORT, name, peer);
        for (network, gateway) in &subnet.blocks {
            let matches = format!("{}.dst == {network}", field(*gateway));
            self.policy(vpc, 31000, &matches, "allow", &[]).ids.push(("subnet", name.clone()));
            if vpc != DEFAULT_VPC {
                self.add(ROUTE, vpc, json!({"policy": "src-ip", "ip_prefix": network, "nexthop": gateway}));
            }
        }
    }

    fn node(&mut self, node: Host, members: Vec<String>) {
        let addresses = format!("{} {}", node.join_mac(), joined(node.join(), " "));
        self.add(SWITCH_PORT, "join", json!({"name": format!("node-{}", node.name), "addresses": addresses}));
        let group = format!("node.{}", node.name);
        self.add(GROUP, "", json!({"name": group})).members = members;
        for hop in node.join() {
            let ip = field(hop);
            let to_node = (30000, format!("{ip}.dst == {}", node.address_like(hop)));
            for (priority, matches) in [to_node, (29000, format!("{ip}.src == ${group}_{ip}"))] {
                let row = self.policy(DEFAULT_VPC, priority, &matches, "reroute", &[&hop.to_string()]);
                row.ids.push(("node", node.name.into()));
            }
        }
    }

    pub fn operations(&self, present: &Present) -> Vec<Value> {
        let rows = TABLES.iter().flat_map(|table| present.rows(table).map(move |row| (*table, row)));
        let ours: BTreeMap<&str, (&str, &Value)> =
            rows.filter_map(|(table, row)| Some((row["external_ids"][ID].as_str()?, (table, row)))).collect();
        let reference =
            |id: &str| ours.get(id).map_or(json!(["named-uuid", id]), |(_, row)| json!(["uuid", row["_uuid"]]));
        let mut stale = ours.clone();
        let mut operations = Vec::new();
        for Row { table, id, parent, columns, ids, members } in &self.0 {
            let sum = format!("{:.16}", sha256(format!("{columns} {ids:?} {members:?}").as_bytes()));
            let existing = stale.remove(id.as_str());
            if existing.is_some_and(|(_, row)| row["external_ids"][SUM] == sum) {
                continue;
            }
            let mut row = columns.clone();
            let marks = [("vendor", "kube-ovn".into()), (ID, id.clone()), (SUM, sum)];
            row["external_ids"] = json!(["map", ids.iter().chain(&marks).collect::<Vec<_>>()]);
            if *table == GROUP {
                row["ports"] = json!(["set", members.iter().map(|member| reference(member)).collect::<Vec<_>>()]);
            }
            if existing.is_some() {
                operations.push(
                    json!({"op": "update", "table": table, "where": [["_uuid", "==", reference(id)]], "row": row}),
                );
                continue;
            }
            operations.push(json!({"op": "insert", "table": table, "uuid-name": id, "row": row}));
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
