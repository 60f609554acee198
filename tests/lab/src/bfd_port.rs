//! Where a Vpc's BFD port is.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::api::{Json, Kind};
use crate::faults::Undo;
use crate::handle::Lab;
use crate::wait::eventually;

impl Lab {
    /// The chassis that hosts the port, as OVN reports it.
    pub fn bfd_host(&self, vpc: &str) -> Result<String> {
        let name = self.api().get(Kind::VPC, "", vpc)?["status"]["bfdPort"]["name"].take();
        let ports = self.rows("Logical_Router_Port")?;
        let port = ports.iter().find(|port| port["name"] == name).unwrap_or(&Value::Null);
        let host = port["status"]["hosting-chassis"].text();
        ensure!(!host.is_empty(), "no chassis hosts the BFD port {name}");
        Ok(host.into())
    }

    /// Moves the port to a node, and waits until it is there.
    pub fn move_bfd_port(&self, vpc: &str, node: &str) -> Result<()> {
        self.select_bfd_nodes(vpc, &json!({"matchLabels": {"kubernetes.io/hostname": node}}))?;
        self.until_bfd_port_on(vpc, node)
    }

    pub fn until_bfd_port_on(&self, vpc: &str, node: &str) -> Result<()> {
        eventually(&format!("the BFD port is on {node}"), || {
            let host = self.bfd_host(vpc)?;
            ensure!(host == node, "it is on {host}");
            Ok(())
        })
    }

    /// Dropping the result takes back [`Lab::move_bfd_port`].
    pub fn bfd_port_restorer(&self, vpc: &str) -> Undo {
        let (lab, vpc) = (self.clone(), vpc.to_owned());
        Undo::new(move || lab.select_bfd_nodes(&vpc, &Value::Null))
    }

    fn select_bfd_nodes(&self, vpc: &str, selector: &Value) -> Result<()> {
        self.api().patch(Kind::VPC, "", vpc, &json!({"spec": {"bfdPort": {"nodeSelector": selector}}})).map(drop)
    }
}
