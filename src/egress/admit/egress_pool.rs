//! The rules for an `EgressPool`.

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::{Config, internal_subnet, listed::sides, report::FindingsBuilder, selectors, shape::Repair, syntax};
use crate::{
    api::{
        Cluster, Findings,
        egress_pool::EgressPool,
        gateway::{limits, schema},
        net::NetSet,
        views::Subnet,
    },
    egress::problem::first_of,
};

/// Judges a creation or, given the `old` pool, an update.
pub fn review(object: &Value, old: Option<&Value>, cluster: &Cluster, config: &Config) -> Findings {
    let (pool, mut findings) = read(object);
    let old = old.map(|old| read(old).0);
    let mut own = check(&pool, cluster);
    if let Some(old) = &old {
        own = crate::api::review::ratchet(own, &check(old, cluster));
    }
    findings
        .extend(own.into_iter().filter(|it| !findings.iter().any(|known| known.field == it.field)).collect::<Vec<_>>());
    if !findings.has_errors() {
        // Where unknown fields are dropped in silence, a misspelt selector comes to this.
        if pool.spec.namespace_selector == Some(LabelSelector::default()) {
            findings.warn("spec.namespaceSelector", "is empty, and so grants the addresses to every namespace");
        }
        warn_of_losers(&pool, old.as_ref(), cluster, config, &mut findings);
    }
    findings
}

/// What does not fit the schema is reported, and left out.
fn read(object: &Value) -> (EgressPool, Findings) {
    let (mut report, mut spec) = (FindingsBuilder::default(), object["spec"].clone());
    let fits = schema::egress_pool()
        .properties
        .unwrap_or_default()
        .get("spec")
        .is_some_and(|schema| Repair { report: &mut report, strict: true }.value(&mut spec, schema, &"spec"));
    let slim = serde_json::json!({"metadata": {"name": object["metadata"]["name"].as_str().unwrap_or_default()}, "spec": spec});
    (EgressPool::deserialize(slim).ok().filter(|_| fits).unwrap_or_default(), report.findings)
}

/// The rules that hold for a stored pool too.
pub fn check(pool: &EgressPool, cluster: &Cluster) -> Findings {
    let (spec, mut report) = (&pool.spec, FindingsBuilder::default());
    match &spec.namespace_selector {
        Some(selector) => selectors::check_label_selector(selector, "spec.namespaceSelector", &mut report),
        None => report.error("spec.namespaceSelector", "is required; write {} for every namespace"),
    }
    let subnet = cluster.subnets.named(&spec.subnet);
    if spec.subnet.is_empty() {
        report.error("spec.subnet", "is required; name the Subnet that has the addresses");
    } else if let Err(reason) = syntax::name(&spec.subnet) {
        report.error("spec.subnet", reason);
    } else if subnet.is_none() && cluster.subnets.synced {
        report.warn("spec.subnet", format_args!("Subnet {} does not exist yet", spec.subnet));
    }
    if !(1..=limits::POOL_ENTRIES).contains(&spec.addresses.len()) {
        report.error("spec.addresses", format_args!("must have from 1 to {} entries", limits::POOL_ENTRIES));
    }
    let others =
        cluster.egress_pools.iter().filter(|(key, it)| key.name != pool.metadata.name && it.spec.subnet == spec.subnet);
    let others: Vec<_> = others.collect();
    for (index, text) in spec.addresses.iter().enumerate().take(limits::POOL_ENTRIES) {
        let field = format!("spec.addresses[{index}]");
        match syntax::network(text) {
            Err(reason) => report.error(field, reason),
            Ok(net) if net != net.trunc() => {
                report.error(field, format_args!("{net} has host bits set; write {} or {}", net.trunc(), net.addr()));
            }
            Ok(net) => {
                if let Some((other, _)) = others.iter().find(|(_, it)| !it.addresses.touching(net).is_empty()) {
                    report.error(
                        &field,
                        format_args!("{text} overlaps EgressPool {other}; keep each address in one pool"),
                    );
                }
                subnet.inspect(|subnet| check_in_subnet(net, (&spec.subnet, subnet), &field, &mut report));
            }
        }
    }
    report.findings
}

fn check_in_subnet(net: IpNet, (name, subnet): (&str, &Subnet), field: &str, report: &mut FindingsBuilder) {
    if !subnet.blocks.is_empty() && !subnet.blocks.iter().any(|block| block.network.contains(&net)) {
        let blocks = first_of(subnet.blocks.iter().map(|block| block.network), 2, " or ");
        report.error(field, format_args!("{net} is not within subnet {name}; choose addresses in {blocks}"));
    } else if !subnet.excluded.covers(net) {
        let message = format!(
            "{net} is not all in the excludeIps of subnet {name}, so a pod can draw an address of it, and is then \
             refused; add it there"
        );
        report.warn(field, message);
    }
}

/// Names the gateways that list an address which the pool would take from them.
fn warn_of_losers(
    pool: &EgressPool,
    old: Option<&EgressPool>,
    cluster: &Cluster,
    config: &Config,
    findings: &mut Findings,
) {
    let removed = old.map_or(NetSet::EMPTY, |old| {
        if old.spec.subnet == pool.spec.subnet { old.addresses.without(&pool.addresses) } else { old.addresses.clone() }
    });
    let (mut excluded, mut unpooled) = (Vec::new(), Vec::new());
    for (key, gateway) in cluster.gateways.iter() {
        let spec = &gateway.spec;
        let sides = || [internal_subnet(spec, cluster, config), &spec.external.subnet].into_iter().zip(sides(spec));
        let lists = |subnet: &str, addresses: &NetSet| {
            sides().any(|(name, side)| name == subnet && side.addresses().any(|it| addresses.contains(it)))
        };
        if lists(&pool.spec.subnet, &pool.addresses) && !pool.admits(&cluster.namespace_labels(&key.namespace)) {
            excluded.push(key);
        }
        let is_tenants = gateway.status.as_ref().is_some_and(|status| status.last_applied.approval.is_restricted());
        unpooled.extend((is_tenants && old.is_some_and(|old| lists(&old.spec.subnet, &removed))).then_some(key));
    }
    for (field, why, gateways) in [
        ("spec.namespaceSelector", "does not admit gateways that list its addresses", excluded),
        ("spec.addresses", "loses addresses that tenants' gateways list", unpooled),
    ] {
        if !gateways.is_empty() {
            let names = first_of(gateways.iter(), 8, ", ");
            findings.warn(field, format!("{why}, so they stop and their traffic is dropped: {names}"));
        }
    }
}
