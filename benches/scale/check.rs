//! Whether `postern check` takes a time that grows with its input, and no faster.

use std::{fs, net::Ipv4Addr, time::Instant};

use anyhow::Result;
use lab::{Lab, Run, tool};
use serde_json::{Value, json};

use crate::figures::{Figures, median};

pub const KEYS: &[&str] = &["check_growth"];
const RUNS: usize = 9;

/// No two overlap. They take turns at selecting a namespace's pods, pods by label in one namespace, and a CIDR.
fn gateway(number: u32) -> Value {
    let (namespace, source) = match number % 3 {
        0 => (format!("team-{number}"), json!({"pods": {}})),
        1 => ("shared".into(), json!({"pods": {"podSelector": {"matchLabels": {"app": format!("app-{number}")}}}})),
        _ => ("shared".into(), json!({"cidrs": [format!("{}/28", Ipv4Addr::from(0x0a40_0000 + 16 * number))]})),
    };
    let external = json!({"subnet": "external", "ips": [Ipv4Addr::from(0xc612_0010 + number)]});
    json!({
        "apiVersion": "postern.dev/v2", "kind": "VpcEgressGateway", "metadata": {"namespace": namespace, "name": format!("g{number}")},
        "spec": {"external": external, "sources": [source]},
    })
}

pub fn measure(figures: &mut Figures) -> Result<()> {
    let time = |count: u32| {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, (0..count).map(|number| gateway(number).to_string()).collect::<Vec<_>>().join("\n---\n"))?;
        let run = |_| {
            let began = Instant::now();
            tool(Lab::postern()).args(["check", "--strict"]).arg(file.path()).run().map(|_| began.elapsed())
        };
        (0..RUNS).map(run).collect::<Result<_>>().map(median)
    };
    figures.growth("check", time(200)?, time(2000)?);
    Ok(())
}
