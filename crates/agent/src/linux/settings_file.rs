//! Follows the settings file, and keeps the last good content when a bad one arrives.

use std::num::NonZeroU8;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, ensure};

use crate::Family;
use crate::protocol::bfd::Timers;
use crate::settings::{Bfd, Settings};

const NOT_WRITTEN: &str = "waiting for the controller to write this pod's settings";

pub struct SettingsFile {
    path: PathBuf,
    seen: Result<Vec<u8>, io::ErrorKind>,
    current: Result<Settings, String>,
}

impl SettingsFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, seen: Ok(Vec::new()), current: Err(NOT_WRITTEN.to_owned()) }
    }

    /// The last good settings, or why there have been none.
    pub fn current(&self) -> Result<&Settings, &str> {
        self.current.as_ref().map_err(String::as_str)
    }

    /// Reads the file again, and tells whether [`Self::current`] changed.
    pub fn refresh(&mut self) -> bool {
        let content = fs::read(&self.path).map_err(|error| error.kind());
        if content == self.seen {
            return false;
        }
        self.seen = content;
        let parsed = match &self.seen {
            Err(io::ErrorKind::NotFound) => return false,
            Ok(bytes) if bytes.trim_ascii().is_empty() => return false,
            Ok(bytes) => parse(bytes),
            Err(kind) => Err(io::Error::from(*kind).into()),
        };
        match parsed.map_err(|error| format!("cannot use {}: {error:#}", self.path.display())) {
            Err(error) if self.current.is_ok() => {
                tracing::warn!(error, "keeping the last good settings");
                false
            }
            parsed => {
                self.current = parsed;
                true
            }
        }
    }
}

fn parse(bytes: &[u8]) -> anyhow::Result<Settings> {
    let settings: Settings = serde_json::from_slice(bytes)?;
    ensure!(!settings.families.is_empty(), "families: at least one is needed");
    let mut carried = Vec::new();
    for (index, path) in settings.families.iter().enumerate() {
        let family = Family::of(path.internal.network.addr());
        let others = [path.internal.gateway, path.external.network.addr(), path.external.gateway];
        ensure!(others.map(Family::of) == [family; 3], "families[{index}]: IPv4 and IPv6 are mixed");
        ensure!(!carried.contains(&family), "families[{index}]: {family} is listed twice");
        carried.push(family);
    }
    settings.bfd.as_ref().map(timers).transpose()?;
    Ok(settings)
}

pub fn timers(bfd: &Bfd) -> anyhow::Result<Timers> {
    let micros = |field, millis: u32| {
        let micros = millis.checked_mul(1000).filter(|micros| *micros > 0);
        micros.with_context(|| format!("bfd.{field}: {millis} ms is not between 1 and {}", u32::MAX / 1000))
    };
    Ok(Timers {
        min_tx: micros("minTx", bfd.min_tx)?,
        min_rx: micros("minRx", bfd.min_rx)?,
        multiplier: NonZeroU8::new(bfd.multiplier).context("bfd.multiplier: must be at least 1")?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn good() -> Value {
        json!({
            "families": [{
                "internal": {"network": "10.16.0.0/16", "gateway": "10.16.0.1"},
                "external": {"network": "198.51.100.0/24", "gateway": "198.51.100.1"},
            }],
            "bfd": {"peers": ["10.16.0.1"], "minRx": 100, "minTx": 100, "multiplier": 3},
            "fromANewerController": true,
        })
    }

    #[test]
    fn unusable_settings_are_refused_by_field() {
        let path = &good()["families"][0];
        for (pointer, value, message) in [
            ("/families", json!([]), "families: at least one is needed"),
            ("/families", json!([path, path]), "families[1]: IPv4 is listed twice"),
            ("/families/0/external/gateway", json!("2001:db8::1"), "families[0]: IPv4 and IPv6 are mixed"),
            ("/bfd/minRx", json!(0), "bfd.minRx: 0 ms is not between 1 and 4294967"),
            ("/bfd/minTx", json!(5_000_000), "bfd.minTx: 5000000 ms is not between 1 and 4294967"),
            ("/bfd/multiplier", json!(0), "bfd.multiplier: must be at least 1"),
        ] {
            let mut settings = good();
            *settings.pointer_mut(pointer).unwrap() = value;
            assert_eq!(parse(settings.to_string().as_bytes()).unwrap_err().to_string(), message);
        }
    }

    #[test]
    fn good_settings_outlive_a_bad_an_empty_and_a_missing_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("settings.json");
        let mut file = SettingsFile::new(path.clone());
        assert!(!file.refresh());
        assert_eq!(file.current(), Err(NOT_WRITTEN));

        fs::write(&path, "{").unwrap();
        assert!(file.refresh());
        assert!(file.current().unwrap_err().contains("settings.json: EOF"));

        fs::write(&path, good().to_string()).unwrap();
        assert!(file.refresh());
        for content in ["{", ""] {
            fs::write(&path, content).unwrap();
            assert!(!file.refresh());
        }
        fs::remove_file(&path).unwrap();
        assert!(!file.refresh());
        assert_eq!(file.current().unwrap().families.len(), 1);
    }
}
