//! A real ovn-northd between two databases, for tracing packets.

use std::process::{Child, Stdio};

use tempfile::TempDir;

use crate::server::{Server, run, schema_of, tool};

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
