//! The resident memory of the processes that live through the whole soak.

use std::fs;

use anyhow::{Context, Result, ensure};
use lab::{Gateway, Lab};
use nix::unistd::Pid;

use crate::resilience::controller;

/// An agent keeps up to 2 MiB of flow records that have been read, and takes much of the hour to get there.
const GROWTH_MIB: f64 = 4.0;

pub struct Memory {
    processes: Vec<(String, Pid)>,
    samples: Vec<Vec<f64>>,
}

impl Memory {
    /// Both controllers, and the gateway's agents.
    pub fn of(lab: &Lab, gateway: &Gateway) -> Result<Self> {
        let controllers =
            controller::pods(lab)?.into_iter().map(|pod| Ok((pod.clone(), controller::process(lab, &pod)?)));
        let agents = gateway.replicas()?.into_iter().map(|(pod, net)| Ok((pod, net.agent()?)));
        Ok(Self { processes: controllers.chain(agents).collect::<Result<_>>()?, samples: Vec::new() })
    }

    pub fn sample(&mut self) -> Result<Vec<f64>> {
        let mib = |(name, pid): &(String, Pid)| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            let line = status
                .lines()
                .find_map(|line| line.strip_prefix("RssAnon:"))
                .with_context(|| format!("{name} has ended"))?;
            Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
        };
        let sample: Vec<f64> = self.processes.iter().map(mib).collect::<Result<_>>()?;
        self.samples.push(sample.clone());
        Ok(sample)
    }

    /// Compares the last quarter's median with the second's. In the first, each replica has yet to lead.
    pub fn is_flat(&self) -> Result<()> {
        let quarter = self.samples.len() / 4;
        ensure!(quarter > 0, "there are too few rounds to judge memory");
        for (index, (name, _)) in self.processes.iter().enumerate() {
            let median = |from: usize| {
                let mut all: Vec<f64> = self.samples[from..][..quarter].iter().map(|sample| sample[index]).collect();
                all.sort_by(f64::total_cmp);
                all[quarter / 2]
            };
            let (early, late) = (median(quarter), median(self.samples.len() - quarter));
            println!("{name}: {early:.1} MiB in the second quarter, and {late:.1} in the last");
            ensure!(late <= early + GROWTH_MIB, "the memory of {name} grows");
        }
        Ok(())
    }
}
