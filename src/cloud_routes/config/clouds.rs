//! `clouds.yaml`, translated into the names of `cloud.conf`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use super::ini::Values;

#[derive(Deserialize)]
struct File {
    clouds: BTreeMap<String, Cloud>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cloud {
    auth: BTreeMap<String, Option<String>>,
    region_name: Option<String>,
    endpoint_type: Option<String>,
    interface: Option<String>,
    cacert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    verify: Option<bool>,
}

/// The settings of the cloud `name`, which may be left out if the file has only one.
pub fn parse(text: &str, name: Option<&str>) -> Result<Values> {
    // The parser's own message quotes the file.
    let File { mut clouds } = serde_saphyr::from_str(text).map_err(|error| {
        let place = error.location().map(|place| format!("line {}: ", place.line())).unwrap_or_default();
        anyhow!("{place}expected YAML of the form clouds: {{NAME: {{auth: {{…}}}}}}")
    })?;
    let names = clouds.keys().cloned().collect::<Vec<_>>().join(", ");
    let cloud = match name {
        Some(name) => clouds.remove(name).with_context(|| format!("it has no cloud {name}; it lists: {names}"))?,
        None if clouds.len() > 1 => bail!("it lists the clouds {names}; choose one with modules.cloudRoutes.cloud"),
        None => clouds.into_values().next().context("it lists no cloud")?,
    };
    let auth = cloud.auth.into_iter().map(|(name, value)| (name.replace('_', "-").replace("project", "tenant"), value));
    let others = [
        ("region", cloud.region_name),
        ("os-endpoint-type", cloud.endpoint_type.or(cloud.interface)),
        ("ca-file", cloud.cacert),
        ("cert-file", cloud.cert),
        ("key-file", cloud.key),
        ("tls-insecure", cloud.verify.map(|verify| (!verify).to_string())),
    ];
    let all = auth.chain(others.map(|(name, value)| (name.to_owned(), value)));
    Ok(all.filter_map(|(name, value)| Some((format!("global.{name}"), value?))).collect())
}
