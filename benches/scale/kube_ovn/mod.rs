//! Postern beside kube-ovn's own gateway, on the real kube-ovn. In each ratio kube-ovn's figure is the floor.

mod controllers;
mod packets;
mod side;

use anyhow::Result;
use lab::Lab;

use crate::figures::{Figures, progress};

pub const KEYS: &[&str] = &[
    "kube_ovn_first_packet_ratio",
    "kube_ovn_replacement_ratio",
    "kube_ovn_throughput_ratio",
    "kube_ovn_connections_ratio",
    "rollout_broken",
    "killed_replica_broken",
    "kube_ovn_label_ratio",
    "kube_ovn_cpu_ratio",
];

pub fn measure(figures: &mut Figures, shrink: usize) -> Result<()> {
    let lab = Lab::attach()?;
    if !lab.has_real_kube_ovn() {
        progress("set POSTERN_KUBE_OVN to measure kube-ovn's own gateway");
        return Ok(());
    }
    figures.attempt(&KEYS[..2], |figures| packets::starts(figures, &lab, shrink));
    figures.attempt(&KEYS[2..4], |figures| packets::rates(figures, &lab, shrink));
    figures.attempt(&KEYS[4..6], |figures| packets::breaks(figures, &lab));
    figures.attempt(&KEYS[6..], |figures| controllers::measure(figures, &lab, shrink));
    Ok(())
}
