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

/// A node's annotations, as written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidacy {
    /// The value of [`ANNOTATION`](Self::ANNOTATION).
    pub annotation: Option<String>,
    /// The address that other clusters should use.
    pub gateway_ip: Option<String>,
}

impl Candidacy {
    pub const ANNOTATION: &str = "multicluster.antrea.io/gateway";

    /// Whether the node has the annotation, with a value that does not say no.
    pub fn is_wanted(&self) -> bool {
        let says_no = |value: &str| ["false", "no", "off", "0"].contains(&&*value.trim().to_ascii_lowercase());
        self.annotation.as_deref().is_some_and(|value| !says_no(value))
    }
}
