//! Memory in a cluster of the largest size that Kubernetes supports.

use anyhow::Result;

use crate::{
    figures::{Figures, peak_mib, progress},
    stage::Stage,
    start::{relist, wipe},
};

pub const KEYS: &[&str] = &["large_rss_mib"];
const GATEWAYS: usize = 2000;
const PODS: usize = 150_000;
const STEP: usize = 50_000;

/// The greatest peak of three processes: one that sees the cluster grow, one that finds no rows, and one that finds them
/// all and then lists everything again.
pub fn measure(figures: &mut Figures, shrink: usize) -> Result<()> {
    let mut stage = Stage::new(GATEWAYS / shrink)?;
    (1..=PODS / STEP).try_for_each(|step| stage.grow_to(step * STEP / shrink))?;
    let mut peaks = vec![("grown", peak_mib(stage.postern.pid())?)];

    progress("starting from cold");
    stage.postern.kill()?;
    wipe(&mut stage)?;
    stage.postern.resume()?;
    stage.until_settled()?;
    peaks.push(("cold", peak_mib(stage.postern.pid())?));

    progress("restarting Postern");
    stage.postern.kill()?;
    stage.postern.resume()?;
    stage.prove_at_work()?;
    peaks.push(("warm", peak_mib(stage.postern.pid())?));
    relist(&mut stage)?;
    peaks.push(("relisted", peak_mib(stage.postern.pid())?));

    for (name, peak) in &peaks {
        figures.decimal(&format!("large_rss_{name}_mib"), *peak);
    }
    figures.decimal("large_rss_mib", peaks.iter().map(|(_, peak)| *peak).fold(0.0, f64::max));
    Ok(())
}
