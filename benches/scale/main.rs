//! `make bench`. `docs/performance.md` gives the method of each measure.
//!
//! ```text
//! traffic   on the lab, which is then taken down ──> holding, egress_ips, flow_logs, lookups, kube_ovn
//! convert   in this process
//! growth    the step in this process, with a Raft cluster
//! stage     an API server, an OVN database and Postern ──> routed, apply, admission, replan, start, large
//! ```
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "the database server is the tests' own")]

mod admission;
mod apply;
mod check;
mod control;
mod convert;
mod egress_ips;
mod figures;
mod flow_logs;
mod growth;
mod holding;
mod host;
mod kube_ovn;
mod large;
mod lookups;
mod northbound;
mod objects;
mod rates;
mod replan;
mod routed;
#[path = "../../tests/ovsdb/server.rs"]
mod server;
mod stage;
mod start;
mod traffic;

use std::{env, process::ExitCode};

use anyhow::{Result, ensure};

use self::{figures::Figures, stage::Stage};

/// Postern's own, because this program hosts its webhook server.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const GATEWAYS: usize = 500;
const PODS: usize = 20_000;

fn main() -> Result<ExitCode> {
    if let [_, role, kubeconfig, folder] = &env::args().collect::<Vec<_>>()[..]
        && role == host::ROLE
    {
        return host::run(kubeconfig.as_ref(), folder.as_ref()).map(|()| ExitCode::SUCCESS);
    }
    let shrink = env::var("SHRINK").map_or(Ok(1), |text| text.parse())?;
    ensure!([1, 2, 5, 10].contains(&shrink), "SHRINK must be 1, 2, 5 or 10");
    let mut figures = Figures::new(&env::var("KEYS").unwrap_or_default())?;
    figures.attempt(
        &[
            traffic::SUITE_KEYS,
            traffic::LAB_KEYS,
            holding::KEYS,
            egress_ips::KEYS,
            flow_logs::KEYS,
            lookups::KEYS,
            kube_ovn::KEYS,
        ]
        .concat(),
        |it| traffic::measure(it, shrink),
    );
    figures.attempt(&["convert_ratio"], convert::measure);
    figures.attempt(check::KEYS, check::measure);
    figures.attempt(growth::KEYS, |figures| growth::measure(figures, shrink));
    let staged =
        [routed::KEYS, replan::KEYS, &["apply_ratio", "admission_p99_ratio"], start::KEYS, &["restart_writes"]]
            .concat();
    figures.attempt(&staged, |figures| on_stage(figures, shrink));
    figures.attempt(large::KEYS, |figures| large::measure(figures, shrink));
    figures.report(shrink == 1 && !cfg!(debug_assertions))
}

fn on_stage(figures: &mut Figures, shrink: usize) -> Result<()> {
    let pods = PODS / shrink;
    let mut stage = Stage::new(GATEWAYS / shrink)?;
    stage.grow_to(pods / 10)?;
    let small = figures.wants(&["pod_routed_growth"]).then(|| routed::sample(&mut stage)).transpose()?;
    stage.grow_to(pods)?;
    figures.set("pod_bytes", stage.pod_bytes()?);
    figures.attempt(routed::KEYS, |figures| routed::measure(figures, &mut stage, small));
    figures.attempt(&["apply_ratio", "admission_p99_ratio"], |figures| {
        let host = host::Host::start(&stage)?;
        figures.attempt(&["admission_p99_ratio"], |figures| admission::measure(figures, &stage, &host));
        figures.attempt(&["apply_ratio"], |figures| apply::measure(figures, &stage, &host));
        Ok(())
    });
    figures.attempt(replan::KEYS, |figures| replan::measure(figures, &mut stage));
    figures.attempt(start::KEYS, |figures| start::cold(figures, &mut stage));
    figures.attempt(&["restart_writes"], |figures| start::warm(figures, &mut stage));
    Ok(())
}
