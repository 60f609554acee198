//! kube-ovn's `BgpConf`. Its values are checked where a gateway uses them.

use agent::settings::Password;
use serde::{Deserialize, Deserializer};

use super::nullable;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct BgpConf {
    pub spec: BgpConfSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BgpConfSpec {
    #[serde(rename = "localASN")]
    pub local_asn: i64,
    #[serde(rename = "peerASN")]
    pub peer_asn: i64,
    pub router_id: String,
    #[serde(deserialize_with = "nullable")]
    pub neighbours: Vec<String>,
    #[serde(deserialize_with = "password")]
    pub password: Option<Password>,
    /// These are durations as Go writes them.
    pub hold_time: String,
    pub keepalive_time: String,
    pub connect_time: String,
    pub graceful_restart: bool,
}

fn password<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Password>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty()).map(Password::Text))
}
