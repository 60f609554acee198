//! The user's `cloud.conf` or `clouds.yaml`.

mod clouds;
mod global;
mod ini;
mod login;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use self::{global::Global, ini::Values};
use super::openstack::{Account, Tls, base_url};

/// Where the settings come from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// A `clouds.yaml` if its name ends in `.yaml` or `.yml`, and otherwise a `cloud.conf`.
    pub file: PathBuf,
    /// The entry of `clouds.yaml`. It wins over the file's choice.
    pub cloud: Option<String>,
    /// It wins over the file's.
    pub router: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    pub account: Account,
    pub router: String,
}

impl Source {
    /// Reads the files. No error holds any of their secrets.
    pub fn load(&self) -> Result<Settings> {
        self.values().and_then(|values| self.settings(&values)).with_context(|| self.file.display().to_string())
    }

    fn values(&self) -> Result<Values> {
        let text = fs::read_to_string(&self.file)
            .context("cannot read it; check that the Secret modules.cloudRoutes.secretName exists and has this key")?;
        if self.file.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            return clouds::parse(&text, self.cloud.as_deref());
        }
        let values = ini::parse(&text)?;
        let global = Global(&values);
        if !global.get("use-clouds").is_some_and(|on| ["true", "yes", "on", "1"].contains(&&*on.to_lowercase())) {
            return Ok(values);
        }
        let name = global.get("clouds-file").unwrap_or("clouds.yaml");
        let cloud = self.cloud.as_deref().or(global.get("cloud"));
        let mut merged = clouds::parse(&self.read("clouds-file", name)?, cloud).context("clouds-file")?;
        merged.extend(values.into_iter().filter(|(_, value)| !value.is_empty()));
        Ok(merged)
    }

    /// Paths were written for another pod's mounts, so a file of the same name in our Secret comes first.
    fn read(&self, setting: &str, path: &str) -> Result<String> {
        let name = Path::new(path).file_name().unwrap_or_default();
        fs::read_to_string(self.file.with_file_name(name)).or_else(|_| fs::read_to_string(path)).with_context(|| {
            format!("{setting}: cannot read it; add a key to the Secret that is named as the last part of its path")
        })
    }

    fn settings(&self, values: &Values) -> Result<Settings> {
        let global = Global(values);
        let router = self.router.as_ref().or(values.get("route.router-id")).filter(|id| !id.is_empty()).context(
            "there is no router id; set router-id in the section [Route], or modules.cloudRoutes.routerId in the chart",
        )?;
        let is_id = router.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        ensure!(is_id, "the router id is not a UUID; `openstack router list` shows it");
        let url = global.get("auth-url").context("auth-url is missing; set it to Keystone's address")?;
        let url = base_url(url).context("auth-url: write it as https://HOST:PORT/v3, with no user or query")?;
        let interface = global.get("os-endpoint-type").unwrap_or("public").to_lowercase();
        let interface = interface.trim_end_matches("url");
        ensure!(
            ["public", "internal", "admin"].contains(&interface),
            "os-endpoint-type: choose public, internal or admin"
        );
        let file = |setting| global.get(setting).map(|path| self.read(setting, path)).transpose();
        let identity = match (file("cert-file")?, file("key-file")?) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => bail!("cert-file and key-file go together; set both or neither"),
        };
        let account = Account {
            keystone: format!("{}/v3", url.trim_end_matches("/v3").trim_end_matches("/v2.0")),
            login: login::request(global)?,
            region: global.get("region").map(String::from),
            interface: interface.into(),
            tls: Tls { ca: file("ca-file")?, identity, insecure: global.get("tls-insecure") == Some("true") },
        };
        Ok(Settings { account, router: router.clone() })
    }
}
