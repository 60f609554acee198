//! A real ovn-northd between two databases, for tracing packets.

use std::process::{Child, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::server::{Server, run, schema_of, tool, wait};

/// Dropping it ends all three processes.
pub struct Northd {
    process: Child,
    southbound: Server,
    northbound: Server,
    folder: TempDir,
}

impl Northd {
    /// Returns once the southbound database has the flows.
    pub fn on(northbound: Server) -> Self {
        let (southbound, folder) = (Server::with_schema(&schema_of("ovn-sb.ovsschema")), TempDir::new().unwrap());
        let mut command = tool("ovn-northd");
        command
            .arg(format!("--ovnnb-db={}", northbound.unix_endpoint()))
            .arg(format!("--ovnsb-db={}", southbound.unix_endpoint()));
        let process =
            command.arg("-vsyslog:off").env("OVN_RUNDIR", folder.path()).stderr(Stdio::null()).spawn().unwrap();
        let northd = Self { process, southbound, northbound, folder };
        northd.northbound.nbctl("--wait=sb sync");
        northd
    }

    /// Does the work of the chassis that runs the session to `peer`.
    pub fn report_session_up(&self, peer: &str) {
        let update =
            json!({"op": "update", "table": "BFD", "where": [["dst_ip", "==", peer]], "row": {"status": "up"}});
        let request = json!(["OVN_Southbound", update]).to_string();
        run(tool("ovsdb-client").args(["transact", &self.southbound.unix_endpoint(), &request]));
        wait("ovn-northd has seen it", || {
            self.northbound.select("BFD").iter().any(|it| it["dst_ip"] == peer && it["status"] == "up")
        });
        self.northbound.nbctl("--wait=sb sync");
    }

    pub fn trace(&self, switch: &str, packet: &str) -> String {
        let database = format!("--db={}", self.southbound.unix_endpoint());
        run(tool("ovn-trace").args([&database, "-vsyslog:off", switch, packet]).env("OVN_RUNDIR", self.folder.path()))
    }
}

impl Drop for Northd {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
