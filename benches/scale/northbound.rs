//! A bare client of the northbound database, and a monitor that tells when rows arrive. Neither uses Postern's client.

use std::{
    collections::{HashMap, HashSet},
    io::{BufReader, Write},
    net::{SocketAddr, TcpStream},
    sync::mpsc::{self, Receiver},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use lab::{Json, PATIENCE};
use serde_json::{Value, json};

use crate::{
    objects::{Place, ROUTER, SWITCH},
    server::{DATABASE, Server},
};

pub const GROUP: &str = "Port_Group";
pub const POLICY: &str = "Logical_Router_Policy";
pub const QOS: &str = "QoS";
/// The tables in which these gateways have rows, besides the ACLs that their port groups hold.
pub const TABLES: [&str; 4] = [GROUP, "Address_Set", POLICY, QOS];

/// A connection whose messages are stamped as they arrive.
pub struct Link {
    stream: TcpStream,
    messages: Receiver<(Instant, Value)>,
}

impl Link {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        let (mut echoes, reader, (sender, messages)) = (stream.try_clone()?, stream.try_clone()?, mpsc::channel());
        thread::spawn(move || -> Result<()> {
            for message in serde_json::Deserializer::from_reader(BufReader::new(reader)).into_iter::<Value>() {
                let message = message?;
                if message["method"] == "echo" {
                    echoes
                        .write_all(json!({"id": message["id"], "result": [], "error": null}).to_string().as_bytes())?;
                } else {
                    sender.send((Instant::now(), message))?;
                }
            }
            Ok(())
        });
        Ok(Self { stream, messages })
    }

    /// Sends a request that was serialised beforehand, and waits for its result.
    pub fn call(&mut self, request: &str) -> Result<Value> {
        self.stream.write_all(request.as_bytes())?;
        let (_, mut reply) = self.messages.recv_timeout(PATIENCE).context("the database did not answer")?;
        let failure = reply["result"].items().iter().chain([&reply]).find(|it| !it["error"].is_null());
        ensure!(failure.is_none(), "the database refused a request: {failure:?}");
        Ok(reply["result"].take())
    }
}

pub fn transaction(operations: impl IntoIterator<Item = Value>) -> String {
    let params: Vec<Value> = [DATABASE.into()].into_iter().chain(operations).collect();
    json!({"id": 0, "method": "transact", "params": params}).to_string()
}

/// Adds the router and the switch. No ovn-northd runs, so the row goes in which Postern would wait for its progress.
pub fn prepare(database: &Server) {
    database.nbctl(&format!("lr-add {ROUTER} -- ls-add {SWITCH}"));
    database.transact(&json!([{"op": "delete", "table": "NB_Global", "where": []}]));
}

/// Returns their UUIDs.
pub fn add_ports(link: &mut Link, places: &[Place]) -> Result<Vec<String>> {
    let insert = |(index, place): (usize, &Place)| {
        let ids = json!([["ls", SWITCH], ["pod", place.key()], ["vendor", "kube-ovn"]]);
        let addresses = format!("{} {}", place.mac(), place.address);
        let row = json!({"name": place.port(), "addresses": addresses, "external_ids": ["map", ids]});
        json!({"op": "insert", "table": "Logical_Switch_Port", "uuid-name": format!("p{index}"), "row": row})
    };
    let all: Vec<Value> = (0..places.len()).map(|index| json!(["named-uuid", format!("p{index}")])).collect();
    let attach = json!({"op": "mutate", "table": "Logical_Switch", "where": [], "mutations": [["ports", "insert", ["set", all]]]});
    let results = link.call(&transaction(places.iter().enumerate().map(insert).chain([attach])))?;
    Ok(results.items()[..places.len()].iter().map(|result| result["uuid"][1].text().to_owned()).collect())
}

/// Follows [`TABLES`].
pub struct Monitor {
    link: Link,
    /// Each row's ports, which only a port group has.
    rows: HashMap<String, HashSet<String>>,
    /// How many groups each port is in.
    memberships: HashMap<String, usize>,
    members: usize,
    /// How many times a row was inserted, changed or deleted.
    pub writes: usize,
}

impl Monitor {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let tables: Value = TABLES.into_iter().map(|table| (table, json!([{}]))).collect();
        let mut link = Link::open(address)?;
        let initial =
            link.call(&json!({"id": 0, "method": "monitor_cond", "params": [DATABASE, 0, tables]}).to_string())?;
        let mut monitor = Self { link, rows: HashMap::new(), memberships: HashMap::new(), members: 0, writes: 0 };
        monitor.apply(&initial);
        Ok(monitor)
    }

    /// The count of rows, and of the members of all port groups.
    pub fn size(&self) -> (usize, usize) {
        (self.rows.len(), self.members)
    }

    pub fn groups_of(&self, port: &str) -> usize {
        self.memberships.get(port).copied().unwrap_or_default()
    }

    /// Returns the time at which the update arrived that made `holds` true.
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Result<Instant> {
        let mut arrived = Instant::now();
        while !holds(self) {
            let message = self.link.messages.recv_timeout(PATIENCE);
            let (at, update) =
                message.with_context(|| format!("gave up waiting until {what}, at {:?}", self.size()))?;
            self.apply(&update["params"][1]);
            arrived = at;
        }
        Ok(arrived)
    }

    pub fn catch_up(&mut self) {
        while let Ok((_, update)) = self.link.messages.try_recv() {
            self.apply(&update["params"][1]);
        }
    }

    fn apply(&mut self, tables: &Value) {
        for (uuid, change) in TABLES.iter().filter_map(|table| tables[table].as_object()).flatten() {
            self.writes += 1;
            let ports = self.rows.entry(uuid.clone()).or_default();
            // A change to a set is sent as the members that came or went.
            let toggled: Vec<String> = match ["initial", "insert", "modify"].iter().find_map(|it| change.get(it)) {
                Some(row) => atoms(&row["ports"]).iter().map(|atom| atom[1].text().to_owned()).collect(),
                None => ports.iter().cloned().collect(),
            };
            for port in toggled {
                let count = self.memberships.entry(port.clone()).or_default();
                if ports.remove(&port) {
                    (*count, self.members) = (*count - 1, self.members - 1);
                } else {
                    (*count, self.members) = (*count + 1, self.members + 1);
                    ports.insert(port);
                }
            }
            if change.get("delete").is_some() {
                self.rows.remove(uuid);
            }
        }
    }
}

/// A set of one is written bare.
pub fn atoms(set: &Value) -> &[Value] {
    match set {
        Value::Null => &[],
        _ if set[0] == "set" => set[1].items(),
        _ => std::slice::from_ref(set),
    }
}
