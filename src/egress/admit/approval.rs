//! The rights with which a stored spec was written.
//!
//! Only the webhook learns who writes. It signs what it found into an annotation, so a spec that was stored without the
//! webhook has no signature, and is held to the rules for tenants.

use serde_json::json;

use super::{Config, shape};
use crate::api::{
    Cluster,
    gateway::{APPROVAL, schema::V2_SPEC, status::Approval, v2::Gateway},
    hash,
    views::SigningKey,
};

/// Covers all of a spec but the replicas, which the scale subresource changes with no chance to sign. Defaults are left
/// out, so that it is the same in both versions, and after a release has added a field.
pub fn digest(gateway: &Gateway) -> String {
    let mut spec = json!(gateway.spec);
    spec["replicas"].take();
    shape::remove_defaults(&mut spec, &V2_SPEC);
    spec.sort_all_objects();
    hash(&spec.to_string(), 32)
}

fn signed_text(gateway: &Gateway, approval: Approval, digest: &str) -> String {
    let metadata = &gateway.metadata;
    // The name is generated only after the webhook has answered.
    let name = metadata.generate_name.as_ref().map_or_else(|| json!(metadata.name), |prefix| json!([prefix]));
    json!(["approval", approval, metadata.namespace, name, digest]).to_string()
}

/// The value of the annotation.
pub(super) fn sign(gateway: &Gateway, approval: Approval, key: &SigningKey) -> String {
    format!("{approval:?}:{}", key.sign(&signed_text(gateway, approval, &digest(gateway))))
}

fn signed(gateway: &Gateway, digest: &str, key: &SigningKey) -> Option<Approval> {
    let (approval, signature) = gateway.metadata.annotations.as_ref()?.get(APPROVAL)?.split_once(':')?;
    let approval = serde_json::from_value(approval.into()).ok()?;
    key.has_signed(&signed_text(gateway, approval, digest), signature).then_some(approval)
}

/// The status, which no tenant can write, keeps an approval through the loss of the annotation or of the key.
fn recorded(gateway: &Gateway, digest: &str) -> Option<Approval> {
    let status = gateway.status.as_ref()?;
    if status.records_approval() {
        (status.last_applied.latest_hash == digest).then_some(status.last_applied.latest_approval)
    } else {
        // Format 1, whose controller would run this spec. It may have been scaled or edited since that one last looked.
        (status.observed_generation > 0).then_some(Approval::Inherited)
    }
}

/// The approval of a gateway's present spec, and that spec's [`digest`].
pub fn of(gateway: &Gateway, cluster: &Cluster, config: &Config) -> (Approval, String) {
    let digest = digest(gateway);
    let recorded = recorded(gateway, &digest);
    let approval = if config.checks_approvals {
        let signed = cluster.signing_key().and_then(|key| signed(gateway, &digest, key));
        let is_unrecorded = gateway.status.as_ref().is_some_and(|status| !status.records_approval());
        if is_unrecorded { signed.or(recorded) } else { signed.max(recorded) }.unwrap_or(Approval::Tenant)
    } else {
        // Without the pools, every address of a tenant's would seem to be withdrawn.
        recorded.filter(|_| cluster.egress_pools.synced).unwrap_or(Approval::Administrator)
    };
    (approval, digest)
}
