//! The `networks` module. Only `packets` uses the lab; the others start an API server and an OVN of their own.

mod admission;
mod kube_ovn;
mod lifecycle;
mod packets;
#[allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "it fails the test that calls it")]
#[path = "../../ovsdb/server.rs"]
mod server;
mod stage;
mod takeover;

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use lab::{Api, Json, Kind, eventually};

const NETWORK: Kind = Kind("k8s.plugin.opnfv.org/v1alpha1", "networks");

fn upstream() -> Option<PathBuf> {
    env::var_os("POSTERN_UPSTREAM").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// Manifests, and the names of those for 172.30.11.0/24 and 172.30.22.0/24. Both exclude the address that ends in 2.
fn examples() -> Result<(String, [&'static str; 2])> {
    let Some(upstream) = upstream() else {
        return Ok((include_str!("examples.yaml").into(), ["front", "back"]));
    };
    let mut networks = Vec::new();
    for file in ["nodus-priv-net.yaml", "nodus-sfc-networks.yaml"] {
        let text = fs::read_to_string(upstream.join("examples").join(file)).context(file)?;
        networks.extend(text.split("\n---\n").filter(|text| text.contains("\nkind: Network\n")).map(String::from));
    }
    Ok((networks.join("\n---\n"), ["virtual-net1", "virtual-net2"]))
}

fn until_all_created(api: &Api, namespace: &str) -> Result<()> {
    eventually("every Network is Created", || {
        for network in api.list(NETWORK, namespace, "")? {
            ensure!(network["status"]["state"] == "Created", "{} is {}", network.name(), network["status"]);
        }
        Ok(())
    })
}
