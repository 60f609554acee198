//! What flow logs cost new connections. The agent, the kubelet, the API server and both controllers share the processors.

use std::{thread, time::Duration};

use anyhow::{Context, Result, ensure};
use lab::{CONTROLLERS, DEFAULT_VPC, Json, Kind, Lab, RELEASE_NAMESPACE};

use crate::{figures::Figures, rates};

pub const KEYS: &[&str] = &["flow_logs_connections_ratio"];
/// Keeps the work on one round's last records out of the next round, which may be the other gateway's.
const PAUSE: Duration = Duration::from_millis(300);

pub fn measure(figures: &mut Figures, shrink: usize) -> Result<()> {
    let lab = Lab::attach()?;
    let _restorer = lab.bfd_port_restorer(DEFAULT_VPC);
    lab.move_bfd_port(DEFAULT_VPC, "node1")?;
    let (scope, outside) = (lab.scope("bench")?, lab.net("outside")?);
    let (_, logged) = rates::gateway(&scope, "logged", "flowLogs: {enabled: true},")?;
    let clients = [logged.net()?, rates::gateway(&scope, "unlogged", "")?.1.net()?];
    let rate = |side: usize| rates::connections(&clients[side], &outside).inspect(|_| thread::sleep(PAUSE));
    rates::compare(figures, "flow_logs_connections", rate, shrink)?;

    let mut pages = String::new();
    for pod in lab.api().list(Kind::POD, RELEASE_NAMESPACE, CONTROLLERS)? {
        pages += &lab.control().get((pod["status"]["podIP"].text(), 9444), "/metrics")?;
    }
    let sum = |name: &str| -> Option<u64> {
        let series = pages.lines().filter(|line| line.starts_with(name) && line.contains(&scope.name));
        series.map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    };
    let (records, lost) =
        sum("postern_flow_records_total").zip(sum("postern_flow_records_lost")).context("no figures")?;
    figures.set("flow_logs_records", records);
    ensure!(records > 0 && lost == 0, "{records} records were written, and {lost} lost");
    Ok(())
}
