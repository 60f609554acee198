//! The targets, and what was measured against them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

/// Keys whose target is the least that they may be.
const RATES: [&str; 5] = [
    "egress_throughput_ratio",
    "egress_connections_ratio",
    "flow_logs_connections_ratio",
    "kube_ovn_throughput_ratio",
    "kube_ovn_connections_ratio",
];
/// Each other key with the most that it may be.
const TARGETS: [(&str, f64); 44] = [
    ("admission_p99_ratio", 1.5),
    ("apply_ratio", 1.1),
    ("convert_ratio", 2.0),
    ("pod_routed_ratio", 2.0),
    ("pod_routed_growth", 1.5),
    ("cold_start_ratio", 1.3),
    ("rss_mib", 100.0),
    ("large_rss_mib", 250.0),
    ("restart_writes", 0.0),
    ("node_loss_growth", 12.0),
    ("node_loss_commit_ms", 200.0),
    ("node_loss_elections", 0.0),
    ("other_subnet_growth", 2.0),
    ("pod_event_growth", 2.0),
    ("shared_pod_event_growth", 12.0),
    ("review_growth", 2.0),
    ("replan_review_ms", 50.0),
    ("replan_healthz_ms", 50.0),
    ("agent_rss_mib", 15.0),
    ("failover_ms", 450.0),
    ("healthy_connections_broken", 0.0),
    ("first_packet_leaks", 0.0),
    ("planned_stall_ms", 50.0),
    ("fault_stall_ms", 450.0),
    ("takeover_ms", 1000.0),
    ("egress_throughput_ratio", 0.95),
    ("egress_connections_ratio", 0.85),
    ("egress_idle_mib", 15.0),
    ("egress_loaded_mib", 60.0),
    ("flow_logs_connections_ratio", 0.9),
    ("lookup_added_ms", 1.0),
    ("check_growth", 12.0),
    ("repair_ms", f64::INFINITY),
    ("hold_added_ms", 100.0),
    ("hold_burst_ratio", 1.1),
    ("relabel_ms", f64::INFINITY),
    ("kube_ovn_label_ratio", 0.1),
    ("kube_ovn_cpu_ratio", 0.1),
    ("kube_ovn_first_packet_ratio", 1.0),
    ("kube_ovn_replacement_ratio", 1.0),
    ("kube_ovn_throughput_ratio", 1.0),
    ("kube_ovn_connections_ratio", 1.0),
    ("rollout_broken", 0.0),
    ("killed_replica_broken", 0.0),
];

pub struct Figures {
    wanted: Vec<String>,
    values: Map<String, Value>,
    failed: bool,
}

impl Figures {
    /// An empty list of `keys` means all.
    pub fn new(keys: &str) -> Result<Self> {
        let known = TARGETS.map(|(key, _)| key);
        let wanted: Vec<String> = keys.split([' ', ',']).filter(|key| !key.is_empty()).map(Into::into).collect();
        for key in &wanted {
            ensure!(known.contains(&key.as_str()), "there is no key {key}; KEYS takes {}", known.join(" "));
        }
        Ok(Self { wanted, values: Map::new(), failed: false })
    }

    pub fn wants(&self, keys: &[&str]) -> bool {
        self.wanted.is_empty() || self.wanted.iter().any(|key| keys.contains(&key.as_str()))
    }

    /// Takes a measure if any of its keys is wanted. One that fails does not stop the others.
    pub fn attempt(&mut self, keys: &[&str], measure: impl FnOnce(&mut Self) -> Result<()>) {
        if !self.wants(keys) {
            return;
        }
        if let Err(error) = measure(self) {
            eprintln!("cannot measure {}: {error:#}", keys.join(", "));
            self.failed = true;
        }
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        progress(&format!("{key} = {value}"));
        self.values.insert(key.into(), value);
    }

    /// Rounds up, so that rounding never turns a miss into a pass.
    pub fn decimal(&mut self, key: &str, value: f64) {
        self.set(key, (value * 1000.0).ceil() / 1000.0);
    }

    /// Rounds down, for one of the [`RATES`].
    pub fn at_least(&mut self, key: &str, value: f64) {
        self.set(key, (value * 1000.0).floor() / 1000.0);
    }

    pub fn milliseconds(&mut self, key: &str, time: Duration) {
        self.decimal(key, time.as_secs_f64() * 1000.0);
    }

    /// Sets `<name>_ratio`, and the two times behind it.
    pub fn ratio(&mut self, name: &str, time: Duration, floor: Duration) {
        self.milliseconds(&format!("{name}_ms"), time);
        self.milliseconds(&format!("{name}_floor_ms"), floor);
        self.decimal(&format!("{name}_ratio"), time.div_duration_f64(floor));
    }

    /// Sets `<name>_growth`, and the two times behind it.
    pub fn growth(&mut self, name: &str, small: Duration, large: Duration) {
        self.milliseconds(&format!("{name}_small_ms"), small);
        self.milliseconds(&format!("{name}_large_ms"), large);
        self.decimal(&format!("{name}_growth"), large.div_duration_f64(small));
    }

    /// Prints the table. Only a `faithful` run, in release mode and at full size, is saved.
    pub fn report(self, faithful: bool) -> Result<ExitCode> {
        println!("\n{:<30}{:>10}{:>9}", "key", "measured", "target");
        for (key, most) in TARGETS {
            let is_rate = RATES.contains(&key);
            let target =
                if most.is_finite() { format!("{}= {most}", if is_rate { '>' } else { '<' }) } else { "none".into() };
            let value = self.values.get(key).and_then(Value::as_f64);
            let verdict = match value {
                None => "not measured",
                Some(value) if if is_rate { value < most } else { value > most } => "MISS",
                Some(_) if most.is_finite() => "ok",
                Some(_) => "",
            };
            let time = |suffix| self.values.get(&format!("{}{suffix}", key.strip_suffix("ratio")?));
            let times = time("ms").zip(time("floor_ms")).map(|(time, floor)| format!("{time} ms against {floor} ms"));
            let theirs = self.values.get(&format!("{key}_by_kube_ovn"));
            let times = times.or(theirs.map(|count| format!("against {count} of kube-ovn's")));
            let value = value.map_or("-".into(), |value| value.to_string());
            println!(
                "{}",
                format!("{key:<30}{value:>10}{target:>9}  {verdict:<6}{}", times.unwrap_or_default()).trim_end()
            );
        }
        if faithful {
            let path = in_target("bench.json");
            fs::create_dir_all(in_target(""))?;
            fs::write(&path, format!("{:#}\n", Value::from(self.values)))?;
            println!("\nThe figures are in {}.", path.display());
        } else {
            println!("\nThis was a shrunken or unoptimised run, so its figures are not saved.");
        }
        Ok(ExitCode::from(u8::from(self.failed)))
    }
}

pub fn in_target(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join(name)
}

pub fn progress(what: &str) {
    static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("[{:>3} s] {what}", BEGAN.elapsed().as_secs());
}

pub fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort_unstable();
    times[(times.len() * percent).div_ceil(100) - 1]
}

pub fn median(times: Vec<Duration>) -> Duration {
    percentile(times, 50)
}

/// The most memory that a process has had resident.
pub fn peak_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
