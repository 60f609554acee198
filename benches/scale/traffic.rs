//! The measures that need packets, and so the lab.

use std::{
    env, fs,
    net::IpAddr,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{Gateway, Json, Lab, OUTSIDE_V4, PATIENCE, Pod, eventually};
use serde_json::Value;

use crate::{
    egress_ips,
    figures::{Figures, in_target, median, peak_mib, progress},
    flow_logs, holding, kube_ovn, lookups,
};

pub const SUITE_KEYS: &[&str] =
    &["failover_ms", "healthy_connections_broken", "first_packet_leaks", "planned_stall_ms", "fault_stall_ms"];
pub const LAB_KEYS: &[&str] = &["agent_rss_mib", "repair_ms"];
const TESTS: [(&[&str], &str); 4] = [
    (&["planned_stall_ms"], "rollouts_drains_deletions_and_scaling_break_no_flow"),
    (&["fault_stall_ms"], "a_failed_holder_breaks_no_flow"),
    (&["failover_ms", "healthy_connections_broken"], "a_failed_replicas_sources_move_and_no_other_connection_breaks"),
    (&["first_packet_leaks"], "pods_that_connect_as_their_first_act_are_seen_with_a_gateway_address"),
];
const REPAIRS: usize = 5;

pub fn measure(figures: &mut Figures, shrink: usize) -> Result<()> {
    let program = env::var_os("POSTERN_LAB").context("POSTERN_LAB is not set; run make bench")?;
    let lab = |verb: &str| -> Result<()> {
        progress(&format!("lab {verb}"));
        ensure!(Command::new(&program).arg(verb).status()?.success(), "lab {verb} failed");
        Ok(())
    };
    let borrowed = env::var_os("KEEP_LAB").is_some();
    let result = lab(if borrowed { "install" } else { "up" }).map(|()| {
        figures.attempt(SUITE_KEYS, suite);
        figures.attempt(LAB_KEYS, on_lab);
        figures.attempt(holding::KEYS, |figures| holding::measure(figures, shrink));
        figures.attempt(flow_logs::KEYS, |figures| flow_logs::measure(figures, shrink));
        figures.attempt(lookups::KEYS, |figures| lookups::measure(figures, shrink));
        figures.attempt(egress_ips::KEYS, |figures| egress_ips::measure(figures, shrink));
        figures.attempt(kube_ovn::KEYS, |figures| kube_ovn::measure(figures, shrink));
    });
    if borrowed { result } else { result.and(lab("down")) }
}

/// A test records its figures before it judges them, so one that fails can still report a miss.
fn suite(figures: &mut Figures) -> Result<()> {
    let report = in_target("failover.json");
    if report.exists() {
        fs::remove_file(&report)?;
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--locked", "--test", "e2e", "--", "--test-threads=1"]);
    cargo.args(TESTS.iter().filter(|(keys, _)| figures.wants(keys)).map(|(_, name)| name));
    // Build scripts watch these, which Cargo set for this process, and would all run again.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    let status = cargo.status()?;
    let report: Value = serde_json::from_slice(&fs::read(report).context("the failover suite recorded nothing")?)?;
    for (fault, median) in report["failover_ms"].as_object().into_iter().flatten() {
        figures.set(&format!("failover_{fault}_ms"), median.clone());
    }
    if let [Some(link), Some(kill)] = ["internal_link", "kill"].map(|fault| report["failover_ms"][fault].as_u64()) {
        figures.set("failover_ms", link.max(kill));
    }
    for key in ["healthy_connections_broken", "first_packet_leaks"] {
        if let Some(count) = report[key].as_u64() {
            figures.set(key, count);
        }
    }
    stalls(figures, &report);
    ensure!(status.success(), "the failover suite failed");
    Ok(())
}

/// The report has, for each kind of event, a list of the longest UDP and TCP stalls.
fn stalls(figures: &mut Figures, report: &Value) {
    let longest = |events: &Value, protocol: &str| events.items().iter().filter_map(|it| it[protocol].as_u64()).max();
    let of_all = |run: &Value, protocol| run.as_object()?.values().filter_map(|it| longest(it, protocol)).max();
    let beyond_usual =
        |run: &Value, protocol| Some(of_all(run, protocol)? - longest(&run["unrelated pods"], protocol)?);
    let runs = ["planned_stalls_with_bfd", "planned_stalls_without_bfd"].map(|key| &report[key]);
    let planned = runs.into_iter().flat_map(|run| ["udp", "tcp"].map(|protocol| beyond_usual(run, protocol)));
    let faults = of_all(&report["fault_stalls"], "udp");
    for (key, value) in [("planned_stall_ms", planned.flatten().max()), ("fault_stall_ms", faults)] {
        if let Some(value) = value {
            figures.set(key, value);
        }
    }
}

fn on_lab(figures: &mut Figures) -> Result<()> {
    let lab = Lab::attach()?;
    let scope = lab.scope("bench")?;
    let sources = "[{pods: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}}}]";
    let gateway = scope.gateway("exit", &format!("{{external: {{subnet: external}}, sources: {sources}}}"))?;
    let client = scope.pod("client").start()?;
    gateway.ready()?;
    let exit = *gateway.external_like(OUTSIDE_V4)?.first().context("the gateway has no address")?;
    let times = (0..REPAIRS).map(|_| repair(&lab, &gateway, &client, exit)).collect::<Result<_>>()?;
    figures.milliseconds("repair_ms", median(times));
    let (_, replica) = gateway.replicas()?.pop().context("the gateway has no pod")?;
    figures.decimal("agent_rss_mib", peak_mib(replica.agent()?.as_raw().try_into()?)?);
    Ok(())
}

/// Ends only once every chassis has acted on the new rows, so that a packet which met the old flows does not count.
fn repair(lab: &Lab, gateway: &Gateway, client: &Pod, exit: IpAddr) -> Result<Duration> {
    client.until_seen_as(OUTSIDE_V4, exit)?;
    lab.settle()?;
    let mut commands = Vec::new();
    for (table, verb) in
        [("Logical_Router_Policy", "lr-policy-del ovn-cluster"), ("Address_Set", ""), ("Port_Group", ""), ("BFD", "")]
    {
        let verb = if verb.is_empty() { format!("destroy {table}") } else { verb.into() };
        commands.extend(gateway.rows(table)?.iter().map(|row| format!("-- {verb} {}", row["_uuid"].text())));
    }
    let (commands, net, began) = (commands.join(" "), client.net()?, Instant::now());
    lab.nbctl(&commands.split(' ').collect::<Vec<_>>())?;
    while gateway.rows("Logical_Router_Policy")?.is_empty() {
        ensure!(began.elapsed() < PATIENCE, "the rows did not come back");
        thread::sleep(Duration::from_millis(2));
    }
    lab.settle()?;
    eventually("traffic leaves by the gateway again", || {
        ensure!(net.seen_as(OUTSIDE_V4)? == exit);
        Ok(began.elapsed())
    })
}
