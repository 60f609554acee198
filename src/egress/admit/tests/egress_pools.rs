//! The rules for an `EgressPool`, and those that it sets for gateways.

use super::*;
use crate::egress::admit::{TenantLimits, egress_pool, refusals};

fn pool(name: &str, patch: &Value) -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let mut spec = json!({"subnet": "external", "addresses": ["198.51.100.16/30"], "namespaceSelector": selector});
    json_patch::merge(&mut spec, patch);
    json!({"apiVersion": V2, "kind": "EgressPool", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn a_pool_is_refused_for_each_fault_with_its_field() {
    let mut cluster = lab();
    add(&mut cluster, [pool("other", &json!({"addresses": ["198.51.100.40"]}))]);
    let addresses = |text: &str| json!({"addresses": [text]});
    for (patch, field, reason) in [
        (addresses("198.51.100.300"), "spec.addresses[0]", "is not an IP address"),
        (addresses("198.51.100.17/30"), "spec.addresses[0]", "has host bits set"),
        (addresses("192.0.2.0/30"), "spec.addresses[0]", "is not within subnet external"),
        (addresses("198.51.100.40/30"), "spec.addresses[0]", "overlaps EgressPool other"),
        (json!({"addresses": []}), "spec.addresses", "must have from 1 to 1000"),
        (json!({"addresses": "198.51.100.16"}), "spec.addresses", "must be a list"),
        (json!({"subnet": null}), "spec.subnet", "is required"),
        (json!({"namespaceSelector": null}), "spec.namespaceSelector", "is required"),
        (json!({"namespaces": ["shop"]}), "spec.namespaces", "unknown field"),
    ] {
        assert_said(
            egress_pool::review(&pool("shop", &patch), None, &cluster, &Config::default()).errors(),
            &[(field, reason)],
        );
    }
}

#[test]
fn a_pool_warns_of_addresses_that_pods_can_draw_and_of_gateways_that_it_would_stop() {
    let mut cluster = lab();
    add(&mut cluster, [gateway(&json!({"external": {"ips": ["198.51.100.200"]}}))]);
    let findings = egress_pool::review(
        &pool("shop", &json!({"addresses": ["198.51.100.200"]})),
        None,
        &cluster,
        &Config::default(),
    );
    let expected =
        [("spec.addresses[0]", "is not all in the excludeIps"), ("spec.namespaceSelector", "dropped: admission/case")];
    assert_said(findings.iter(), &expected);
}

#[test]
fn a_pool_for_every_namespace_is_warned_of() {
    let mut open = pool("shop", &json!({}));
    open["spec"]["namespaceSelector"] = json!({});
    let findings = egress_pool::review(&open, None, &lab(), &Config::default());
    assert_said(
        findings.iter().filter(|it| it.field != "spec.addresses[0]"),
        &[("spec.namespaceSelector", "grants the addresses to every namespace")],
    );
}

#[test]
fn not_even_an_administrator_may_list_an_address_that_is_kept_for_another_namespace() {
    let mut cluster = lab();
    add(&mut cluster, [pool("shop", &json!({}))]);
    let manifest = gateway(&json!({"external": {"ips": ["198.51.100.17"]}}));
    let expected = [("spec.external.ips[0]", "is in EgressPool shop, which does not admit namespace admission")];
    assert_said(create(&manifest, &cluster).errors(), &expected);
    assert_said(validate_stored(&manifest, &cluster).1.errors(), &expected);
}

#[test]
fn a_tenant_keeps_to_the_taints_and_the_nodes_that_the_administrator_allows() {
    let mut cluster = lab();
    add(&mut cluster, [pool("admission", &json!({}))]);
    let tenants = TenantLimits {
        taints: vec!["edge".into()],
        node_labels: [("zone".into(), "dmz".into())].into(),
        ..TenantLimits::default()
    };
    let config = Config { tenants, ..Config::default() };
    let (inside, outside) =
        (json!({"matchLabels": {"zone": "dmz", "rack": "1"}}), json!({"matchLabels": {"rack": "1"}}));
    let beyond = [("spec.workload.nodeSelector", r#"each term has matchLabels {zone: "dmz"}"#)];
    for (workload, expected) in [
        (json!({"nodeSelector": [inside], "tolerations": [{"key": "edge", "operator": "Exists"}]}), &[][..]),
        (json!({}), &beyond),
        (json!({"nodeSelector": [inside, outside]}), &beyond),
        (
            json!({"nodeSelector": [inside], "tolerations": [{"operator": "Exists"}]}),
            &[("spec.workload.tolerations[0]", "only edge")],
        ),
    ] {
        let own = json!({"pods": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "admission"}}}});
        let manifest =
            gateway(&json!({"external": {"ips": ["198.51.100.17"]}, "sources": [own], "workload": workload}));
        assert_said(
            refusals(&serde_json::from_value(manifest).unwrap(), Approval::Tenant, &cluster, &config).iter(),
            expected,
        );
    }
}
