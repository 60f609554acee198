//! What the suite measures, gathered in `target/failover.json`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Map, Value};

/// Holds this run's figures only, so that the file never mixes two runs.
static FIGURES: Mutex<Vec<(&str, Value)>> = Mutex::new(Vec::new());

pub fn record(name: &'static str, value: impl Into<Value>) {
    let mut figures = FIGURES.lock();
    figures.push((name, value.into()));
    let all: Map<_, _> = figures.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("target");
    fs::create_dir_all(&target).unwrap();
    fs::write(target.join("failover.json"), format!("{:#}\n", Value::from(all))).unwrap();
}

pub fn median_ms(times: &[Duration]) -> u64 {
    let mut times = times.to_vec();
    times.sort();
    ((times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2).as_millis().try_into().unwrap()
}
