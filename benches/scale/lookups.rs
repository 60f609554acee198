//! What a gateway with names adds to a lookup. Each answer has a new address, which both replicas must admit first.

use std::time::Instant;

use anyhow::Result;
use lab::{CLUSTER_DNS, DEFAULT_VPC, Lab, Lookup};

use crate::{
    figures::{Figures, median},
    rates,
};

pub const KEYS: &[&str] = &["lookup_added_ms"];
const ROUNDS: usize = 20;
const LOOKUPS: usize = 100;

pub fn measure(figures: &mut Figures, shrink: usize) -> Result<()> {
    let lab = Lab::attach()?;
    let _restorer = lab.bfd_port_restorer(DEFAULT_VPC);
    lab.move_bfd_port(DEFAULT_VPC, "node1")?;
    let (_dns, scope) = (lab.cluster_dns()?, lab.scope("bench")?);
    let names = "egressIPs: [198.51.100.70], destinations: {include: [203.0.113.7], names: [api.bank.example], otherwise: Drop},";
    let clients = [rates::gateway(&scope, "named", names)?.1.net()?, rates::gateway(&scope, "unnamed", "")?.1.net()?];
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..2 * ROUNDS / shrink {
        let lookup = |_| {
            let began = Instant::now();
            Lookup::new(CLUSTER_DNS, "api.bank.example").run().map(|_| began.elapsed())
        };
        times[round % 2].extend(clients[round % 2].enter(|| (0..LOOKUPS).map(lookup).collect::<Result<Vec<_>>>())?);
    }
    let [proxied, plain] = times.map(median);
    figures.milliseconds("lookup_ms", plain);
    figures.milliseconds("lookup_added_ms", proxied.saturating_sub(plain));
    Ok(())
}
