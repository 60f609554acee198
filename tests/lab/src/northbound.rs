//! One OVSDB transaction at a time against the northbound database. It shares no code with Postern's client.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::addresses::CONTROL;
use crate::api::Json;

/// Returns each operation's result. The calling thread must be in the lab's network.
pub fn transact(operations: Vec<Value>) -> Result<Vec<Value>> {
    let timeout = Duration::from_secs(10);
    let stream = TcpStream::connect_timeout(&(CONTROL.v4(), 6641).into(), timeout);
    let mut stream = stream.context("cannot reach the northbound database")?;
    stream.set_read_timeout(Some(timeout))?;
    let params: Vec<Value> = [json!("OVN_Northbound")].into_iter().chain(operations).collect();
    stream.write_all(&serde_json::to_vec(&json!({"id": 1, "method": "transact", "params": params}))?)?;
    for message in serde_json::Deserializer::from_reader(BufReader::new(stream)).into_iter::<Value>() {
        let mut message = message?;
        if message["id"] == 1 {
            if let Some(failure) = message["result"].items().iter().chain([&message]).find(|r| !r["error"].is_null()) {
                bail!("the northbound database refused a transaction: {failure}");
            }
            return Ok(serde_json::from_value(message["result"].take())?);
        }
    }
    bail!("the northbound database closed the connection")
}

/// The rows of each table, with maps as objects, UUIDs as strings and sets as arrays (but a set of one is bare).
pub fn select(tables: &[&str]) -> Result<Vec<Vec<Value>>> {
    let results = transact(tables.iter().map(|table| json!({"op": "select", "table": table, "where": []})).collect())?;
    Ok(results.iter().map(|result| result["rows"].items().iter().map(plain).collect()).collect())
}

fn plain(value: &Value) -> Value {
    match (value, value[0].text()) {
        (Value::Object(row), _) => row.iter().map(|(column, cell)| (column.as_str(), plain(cell))).collect(),
        (_, "map") => value[1].items().iter().map(|pair| (pair[0].text(), plain(&pair[1]))).collect(),
        (_, "set") => value[1].items().iter().map(plain).collect(),
        (_, "uuid") => value[1].clone(),
        _ => value.clone(),
    }
}
