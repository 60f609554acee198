//! A small network, a typical gateway, and a view of the database that owes nothing to the cache.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use ovsdb::Limits;
use postern::{
    api::Key,
    ovn::{Action, Bfd, Config, Link, Obstacle, Ovn, Owner, Policy, Rows, Transaction},
};
use serde_json::Value;
use tokio::time::timeout;

use crate::server::Server;

pub const POLICY: &str = "Logical_Router_Policy";
pub const TABLES: [&str; 4] = ["Address_Set", "Port_Group", "BFD", POLICY];

/// The routers `r` and `r2`, the router port `lrp`, and the ports `p0` to `p3` on the switch `s`.
pub fn populate(server: &Server) {
    server.nbctl(
        "lr-add r -- lr-add r2 -- lrp-add r lrp 00:00:00:00:00:01 10.0.0.1/24 -- ls-add s \
         -- lsp-add s p0 -- lsp-add s p1 -- lsp-add s p2 -- lsp-add s p3",
    );
}

/// A populated server and a client that holds its lock.
pub async fn setup() -> (Server, Ovn) {
    let server = Server::start();
    populate(&server);
    let ovn = writer(&server.endpoint()).await;
    (server, ovn)
}

pub fn config(endpoints: &str) -> Config {
    Config { endpoints: endpoints.parse().unwrap(), tls: None }
}

pub fn impatient(endpoints: &str) -> Ovn {
    Ovn::connect_with(config(endpoints), Limits { probe: Duration::from_millis(700), ..Limits::default() })
}

pub async fn writer(endpoints: &str) -> Ovn {
    let ovn = Ovn::connect(config(endpoints));
    up_after(&ovn, 0).await;
    ovn.lock().await.unwrap();
    ovn
}

/// Looks again only when `changed` fires, so every use also tests that it does.
pub async fn until(ovn: &Ovn, what: &str, mut condition: impl FnMut() -> bool) {
    let wait = async {
        while !condition() {
            ovn.changed().await;
        }
    };
    let met = timeout(Duration::from_mins(1), wait).await.is_ok();
    assert!(met, "gave up waiting until {what}; the link is {:?}", ovn.link());
}

pub fn session(ovn: &Ovn) -> u64 {
    if let Link::Up { session } = ovn.link() { session } else { 0 }
}

pub async fn up_after(ovn: &Ovn, earlier: u64) {
    until(ovn, "a new session is up", || session(ovn) > earlier).await;
}

pub async fn down_with(ovn: &Ovn, words: &str) {
    until(ovn, words, || matches!(ovn.link(), Link::Down { reason } if reason.contains(words))).await;
}

/// Waits until the cache has everything that the server has now.
pub async fn catch_up(server: &Server, ovn: &Ovn) {
    let name = format!("marker{}", fastrand::u64(..));
    server.transact(&serde_json::json!([{"op": "insert", "table": "Logical_Router", "row": {"name": name}}]));
    until(ovn, "the marker arrives", || ovn.read().has_router(&name)).await;
    server.transact(&serde_json::json!([{"op": "delete", "table": "Logical_Router", "where": [["name", "==", name]]}]));
    until(ovn, "the marker goes", || !ovn.read().has_router(&name)).await;
}

pub fn owner(name: &str) -> Owner {
    Owner { key: Key { namespace: "shop".to_owned(), name: name.to_owned() }, uid: format!("uid-{name}") }
}

pub fn hop(host: u8) -> IpAddr {
    IpAddr::from([10, 0, 0, host])
}

pub fn names(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(ToString::to_string).collect()
}

/// A set, a group, a session for each next hop, a gated reroute, and a drop below it.
pub fn gateway(name: &str, hosts: &[u8]) -> Rows {
    let next_hops: Vec<_> = hosts.iter().copied().map(hop).collect();
    let session =
        |ip: &IpAddr| Bfd { logical_port: "lrp".to_owned(), dst_ip: *ip, min_rx: 100, min_tx: 200, detect_mult: 3 };
    let policy = |label: &str, priority, action| Policy {
        name: label.to_owned(),
        priority,
        expression: format!("ip4.src == ${name}.group_ip4").parse().unwrap(),
        action,
    };
    let networks = ["10.1.0.0/24", "10.2.0.7/32", "fd00::/64"].map(|text| text.parse().unwrap());
    Rows {
        router: "r".to_owned(),
        address_sets: [(format!("{name}.set"), networks.into())].into(),
        port_groups: [(format!("{name}.group"), names(&["p0", "p1"]))].into(),
        bfd: next_hops.iter().map(session).collect(),
        policies: vec![
            policy("reroute", 29002, Action::Reroute { next_hops, bfd: true }),
            policy("drop", 29001, Action::Drop),
        ],
        ..Rows::default()
    }
}

pub fn try_plan(ovn: &Ovn, wanted: &[(&str, &Rows)]) -> Result<Transaction, Obstacle> {
    let (mut transaction, northbound) = (Transaction::default(), ovn.read());
    for (name, rows) in wanted {
        transaction.converge(&northbound, &owner(name), rows)?;
    }
    Ok(transaction)
}

pub fn plan(ovn: &Ovn, wanted: &[(&str, &Rows)]) -> Transaction {
    try_plan(ovn, wanted).unwrap()
}

/// Commits, and checks that one transaction was enough and that the cache shows it at once.
pub async fn apply(ovn: &Ovn, wanted: &[(&str, &Rows)]) {
    ovn.commit(plan(ovn, wanted)).await.unwrap();
    assert_eq!(plan(ovn, wanted).describe(), [""; 0]);
}

/// The UUID of the policy with this priority.
pub fn policy_at(server: &Server, priority: u16) -> String {
    let rows = server.select(POLICY);
    rows.iter().find(|row| row["priority"] == priority).unwrap()["_uuid"][1].as_str().unwrap().to_owned()
}

/// The rows of the four tables with their UUIDs and versions: equal only if nothing was written.
pub fn versions(server: &Server) -> Vec<Value> {
    TABLES.iter().flat_map(|table| server.select(table)).collect()
}

/// The four tables and each router's policies, with each reference replaced by what it refers to.
pub fn contents(server: &Server) -> Vec<String> {
    let mut known = BTreeMap::new();
    let mut lines = Vec::new();
    for table in ["Logical_Switch_Port", "BFD", "Address_Set", "Port_Group", POLICY, "Logical_Router"] {
        for row in server.select(table) {
            let shown = |column: &str| match table {
                "Logical_Switch_Port" => column == "name",
                "Logical_Router" => column == "name" || column == "policies",
                _ => !["_uuid", "_version", "status"].contains(&column),
            };
            let columns = row.as_object().unwrap().iter().filter(|(column, _)| shown(column));
            let columns: BTreeSet<_> =
                columns.map(|(column, value)| format!("{column}={}", spell(value, &known))).collect();
            let line = format!("{table}({})", Vec::from_iter(columns).join(" "));
            known.insert(row["_uuid"].to_string(), line.clone());
            lines.push(line);
        }
    }
    lines.sort();
    lines
}

fn spell(value: &Value, known: &BTreeMap<String, String>) -> String {
    match value[0].as_str() {
        Some("uuid") => known.get(&value.to_string()).cloned().unwrap_or_else(|| value.to_string()),
        Some("set" | "map") => {
            let mut members: Vec<_> = value[1].as_array().unwrap().iter().map(|member| spell(member, known)).collect();
            members.sort();
            format!("[{}]", members.join(","))
        }
        _ => value.to_string(),
    }
}
