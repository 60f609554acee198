//! Antrea's multi-cluster Gateway, and the annotations by which a node asks to be one.

use serde::Deserialize;

use crate::api::Record;

/// Its fields are at the top level: it has neither spec nor status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct AntreaGateway {
    pub metadata: Record,
    #[serde(rename = "gatewayIP")]
    pub gateway_ip: String,
    #[serde(rename = "internalIP")]
    pub internal_ip: String,
    #[serde(rename = "serviceCIDR")]
    pub service_cidr: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidacy {
    /// The address that other clusters should use, as written.
    pub gateway_ip: Option<String>,
}
