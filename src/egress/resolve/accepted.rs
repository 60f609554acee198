//! The last spec of a gateway that was valid. It is stored in the status, and followed while the gateway is invalid.

use std::sync::Arc;

use crate::{
    api::{
        Cluster,
        gateway::{
            status::Approval,
            v2::{self, Gateway},
        },
        hash,
    },
    egress::{admit, spec::Spec},
};

/// A gateway with a larger spec, and a copy of it, might not fit into etcd.
const MOST_STORED_BYTES: usize = 128 << 10;

#[derive(Clone, Debug)]
pub struct Accepted {
    pub spec: Arc<Spec>,
    /// The spec as JSON, or nothing if it is too large to store.
    pub text: Arc<str>,
    pub hash: String,
    pub approval: Approval,
}

/// The gateway's present spec as JSON, with the one default that depends on the cluster filled in.
fn text_of(gateway: &Gateway, cluster: &Cluster, config: &admit::Config) -> String {
    let mut spec = gateway.spec.clone();
    spec.internal.subnet = admit::internal_subnet(&gateway.spec, cluster, config).into();
    serde_json::to_string(&spec).unwrap_or_default()
}

impl Accepted {
    fn new(spec: Spec, text: &str, approval: Approval) -> Self {
        let stored = if text.len() <= MOST_STORED_BYTES { text } else { "" };
        Self { spec: Arc::new(spec), text: stored.into(), hash: hash(text, 16), approval }
    }

    /// `spec` is the gateway's present one, which is valid.
    pub fn present(
        (spec, approval): (Spec, Approval),
        gateway: &Gateway,
        cluster: &Cluster,
        config: &admit::Config,
    ) -> Self {
        Self::new(spec, &text_of(gateway, cluster, config), approval)
    }

    /// The one that the status holds. A spec that was too large to store is known for as long as nobody edits it.
    pub fn stored(gateway: &Gateway, cluster: &Cluster, config: &admit::Config) -> Option<Self> {
        let last = &gateway.status.as_ref()?.last_applied;
        let unedited = || Some(text_of(gateway, cluster, config)).filter(|text| hash(text, 16) == last.spec_hash);
        let text = if last.spec.is_empty() { unedited()? } else { last.spec.to_string() };
        let spec: v2::Spec = serde_json::from_str(&text).ok()?;
        let as_it_was = Gateway { metadata: gateway.metadata.clone(), spec, status: None };
        Some(Self::new(admit::accepted(&as_it_was, config)?, &text, last.approval))
    }
}
