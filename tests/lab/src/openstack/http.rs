//! Blocking HTTP, with one exchange on each connection, as the lab's cloud speaks it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::wait::PATIENCE;

/// A request or a reply.
#[derive(Clone, Debug)]
pub struct Message {
    /// The first line.
    pub start: String,
    /// By names in lower case.
    pub headers: BTreeMap<String, String>,
    /// Null if there is none, or if it is not JSON.
    pub body: Value,
}

impl Message {
    /// `line` is a method and a path.
    pub fn request(line: &str, body: Value) -> Self {
        Self { start: format!("{line} HTTP/1.0"), headers: BTreeMap::new(), body }
    }

    pub fn reply(status: u16, body: Value) -> Self {
        Self { start: format!("HTTP/1.0 {status} Reply"), headers: BTreeMap::new(), body }
    }

    /// A reply's status.
    pub fn status(&self) -> u16 {
        self.start.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or_default()
    }

    pub fn read(stream: &TcpStream) -> Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines();
        let (start, mut headers) = (lines.next().context("the connection was closed")??, BTreeMap::new());
        while let Some((name, value)) = lines.next().transpose()?.unwrap_or_default().split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let unstated = if start.starts_with("HTTP/") { u64::MAX } else { 0 };
        let length = headers.remove("content-length").map_or(Ok(unstated), |length| length.parse())?;
        let mut body = Vec::new();
        reader.take(length).read_to_end(&mut body)?;
        Ok(Self { start, headers, body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    pub fn write(&self, mut stream: &TcpStream) -> Result<()> {
        let body = if self.body.is_null() { String::new() } else { self.body.to_string() };
        let mut headers = self.headers.clone();
        headers.insert("content-type".into(), "application/json".into());
        headers.insert("content-length".into(), body.len().to_string());
        let headers: String = headers.iter().flat_map(|(name, value)| [name, ": ", value, "\r\n"]).collect();
        Ok(stream.write_all(format!("{}\r\n{headers}\r\n{body}", self.start).as_bytes())?)
    }

    pub fn send(&self, server: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(server)?;
        self.write(&stream)?;
        Self::read(&stream)
    }
}
