//! The schema of `spec.bgp`.

use super::builder::{Schema, between, list, object, string};
use super::common::name;
use crate::api::gateway::limits;

pub(super) fn schema() -> Schema {
    let mut asn = between(1, u32::MAX - 1);
    asn.0.format = Some("int64".into());
    let secret = object()
        .field("name", name().not_empty(), "A Secret in the namespace of the gateway pods, which is Postern's.")
        .field("key", name().or("password"), "The key that has the password.")
        .required("name");
    let peer = object()
        .field(
            "address",
            string().at_most(limits::ADDRESS_TEXT),
            "Its address. A session carries the routes of that family.",
        )
        .field("asn", asn.clone(), "Its autonomous system.")
        .field("passwordSecretRef", secret, "The password for TCP MD5.")
        .required("address")
        .required("asn");
    object()
        .field("localASN", asn, "The replicas' autonomous system.")
        .field("peers", list(peer).not_empty().at_most(limits::BGP_PEERS), "Every replica connects to each of them.")
        .field("holdTimeSeconds", between(3, u16::MAX).or(9), "The silence after which a session ends.")
        .required("localASN")
        .required("peers")
}
