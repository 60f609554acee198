//! What to write in place of a field that belongs to the other version, or to a like product.

use super::{
    V2,
    v1::{ADDED, MOVED, UNSUPPORTED},
};

/// `known` are the fields that may stand where `name` does. They tell the version, and the place in the spec.
pub fn advice(name: &str, known: &[&str]) -> Option<String> {
    let beside = |field| known.contains(&field);
    let instead = match name {
        _ if beside("sources") && UNSUPPORTED.contains(&name) => return Some("Postern does not support it".into()),
        _ if beside("policies") && ADDED.contains(&name) => return Some(format!("only {V2} has it")),
        "hosts" | "domains" | "fqdns" if beside("otherwise") => return Some("use names".into()),
        "neighbors" | "neighbours" if beside("peers") => return Some("use peers".into()),
        "remoteASN" | "peerASN" if beside("asn") => return Some("use asn".into()),
        "priority" if beside("precedence") => return Some("use precedence, of which the higher wins".into()),
        "password" if beside("asn") => return Some("put it in a Secret, and use passwordSecretRef".into()),

        "observability" if beside("sources") => "spec.flowLogs".into(),
        "flowLogs" if beside("policies") => "spec.observability.conntrack.log".into(),
        "selectors" if beside("sources") => "spec.sources[].pods".into(),
        "policies" if beside("sources") => "spec.sources[].subnets or spec.sources[].cidrs".into(),
        _ if beside("sources") => {
            let (_, parent, new) = MOVED.iter().find(|(old, ..)| *old == name)?;
            format!("spec.{parent}.{new}")
        }
        "ipBlocks" if beside("cidrs") => "cidrs".into(),
        "namespaceSelector" | "podSelector" if beside("cidrs") => format!("pods.{name}"),

        "sources" if beside("policies") => "spec.selectors or spec.policies".into(),
        _ if beside("policies") => {
            let flat = MOVED.iter().filter(|(_, parent, _)| *parent == name).map(|(old, ..)| format!("spec.{old}"));
            let flat: Vec<String> = flat.collect();
            let (last, others) = flat.split_last()?;
            format!("{} or {last}", others.join(", "))
        }
        "cidrs" if beside("ipBlocks") => "ipBlocks".into(),
        "except" if beside("ipBlocks") => return Some(format!("only {V2} has it")),
        "pods" if beside("ipBlocks") => "spec.selectors".into(),
        _ => return None,
    };
    Some(format!("in this version, use {instead}"))
}
