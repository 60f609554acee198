//! The agent in a gateway pod's network.

use std::fs;

use anyhow::{Result, bail};
use nix::unistd::Pid;

use crate::net::Net;

const METRICS_PORT: u16 = 9445;

impl Net {
    /// The `postern agent` that runs here, and so in no other pod.
    pub fn agent(&self) -> Result<Pid> {
        let network = self.enter(|| Ok(fs::read_link("/proc/thread-self/ns/net")?))?;
        let inspect = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let is_here = fs::read_link(entry.path().join("ns/net")).ok()? == network;
            let line = is_here.then(|| fs::read_to_string(entry.path().join("cmdline")).ok())??;
            let words: Vec<_> = line.split_terminator('\0').filter(|word| !word.starts_with("--")).collect();
            matches!(words[..], [.., program, "agent"] if program.ends_with("postern")).then_some(Pid::from_raw(id))
        };
        match fs::read_dir("/proc")?.flatten().filter_map(inspect).collect::<Vec<_>>()[..] {
            [id] => Ok(id),
            ref found => bail!("the pod has {} agents", found.len()),
        }
    }

    /// The value of one of its series, named without `postern_agent_`.
    pub fn agent_metric(&self, series: &str) -> Option<u64> {
        let response = self.get(("127.0.0.1", METRICS_PORT), "/metrics").ok()?;
        let prefix = format!("postern_agent_{series} ");
        response.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }
}
