//! The rules for ports and names.

use super::*;
use crate::egress::admit::refusals;

fn named(more: &Value) -> Value {
    let mut patch = json!({"destinations": {"names": ["api.bank.example"], "otherwise": "Drop"}});
    json_patch::merge(&mut patch, more);
    gateway(&patch)
}

#[test]
fn what_is_no_host_name_is_refused_with_what_to_write() {
    for (text, reason) in [
        ("203.0.113.7", "list it in include"),
        ("203.0.113.0/24", "list it in include"),
        ("https://api.bank.example", "no scheme, port or path"),
        ("api.bank.example:443", "no scheme, port or path"),
        (".pay.example", "begins with a dot"),
        ("api.*.example", "first label"),
        ("b\u{fc}cher.example", "Punycode"),
        ("a\" }; flush ruleset", "letters"),
        ("", "is not a host name"),
    ] {
        let findings = create(&named(&json!({"destinations": {"names": [text]}})), &lab());
        assert_said(findings.errors(), &[("spec.destinations.names[0]", reason)]);
    }
}

#[test]
fn names_are_refused_where_they_could_not_be_kept() {
    let (many, ports): (Vec<_>, Vec<_>) = (1..=129).map(|it| (format!("h{it}.example"), json!({"port": it}))).unzip();
    for (more, field, reason) in [
        (json!({"sources": [{"cidrs": ["10.16.8.0/24"], "snat": false}]}), "destinations.names", "snat: false"),
        (json!({"destinations": {"names": many}}), "destinations.names", "than the 128"),
        (json!({"destinations": {"ports": ports}}), "destinations.ports", "than the 64"),
        (json!({"destinations": {"resolvers": ["127.0.0.1"]}}), "destinations.resolvers[0]", "address of a host"),
        (json!({"destinations": {"resolvers": ["10.96.0.10", "10.96.0.10"]}}), "destinations.resolvers[1]", "twice"),
        (
            json!({"destinations": {"names": null, "otherwise": null, "resolvers": ["10.96.0.10"]}}),
            "destinations.resolvers",
            "no effect",
        ),
        (json!({"destinations": {"names": []}}), "destinations.otherwise", "would drop nothing"),
        (json!({"destinations": {"include": ["bank.example"]}}), "destinations.include[0]", "host name in names"),
        (json!({"probe": {"tcp": "203.0.113.7:443"}}), "probe.tcp", "probe an address of include"),
    ] {
        assert_said(create(&named(&more), &lab()).errors(), &[(&format!("spec.{field}"), reason)]);
    }
}

#[test]
fn a_resolver_at_a_pods_address_is_warned_of() {
    let findings = create(&named(&json!({"destinations": {"resolvers": ["10.16.0.5"]}})), &lab());
    assert_said(findings.iter(), &[("spec.destinations.resolvers[0]", "is a pod's address")]);
}

#[test]
fn a_drop_that_would_cut_off_the_clusters_name_servers_is_warned_of() {
    let mut cluster = lab();
    let metadata = json!({"name": "coredns", "namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}});
    add(&mut cluster, [json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})]);
    let warnings = |source: Value| {
        let mut said = lines(
            create(&named(&json!({"sources": [source], "destinations": {"include": ["203.0.113.7"]}})), &cluster)
                .warnings(),
        );
        said.retain(|line| line.contains("the name server kube-system/coredns is a source"));
        said.len()
    };
    let system = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}});
    assert_eq!(warnings(json!({"pods": {"namespaceSelector": {}}})), 1);
    assert_eq!(warnings(json!({"pods": {"namespaceSelector": {}}, "except": [system]})), 0);
    assert_eq!(warnings(json!({"pods": {"podSelector": {"matchLabels": {"app": "api"}}}})), 0);
}

#[test]
fn gateways_overlap_only_where_they_share_a_port() {
    let mut cluster = lab();
    let at = |ports: Value| json!({"destinations": {"ports": ports}});
    add(&mut cluster, [cases::gateway(V2, "old", &at(json!([{"port": 400, "endPort": 500}])))]);
    for (patch, count) in [
        (at(json!([{"port": 443}])), 1),
        (at(json!([{"port": 80}, {"port": 443, "protocol": "UDP"}])), 0),
        (json!({"destinations": {"ports": [{"port": 80}], "otherwise": "Drop"}}), 1),
    ] {
        let said = lines(create(&gateway(&patch), &cluster).warnings());
        assert_eq!(said.iter().filter(|line| line.contains("admission/old")).count(), count, "{patch}: {said:?}");
    }
}

#[test]
fn a_tenant_may_list_names_but_neither_resolvers_nor_bgp_peers() {
    let bgp = json!({"localASN": 1, "peers": [{"address": "198.51.100.1", "asn": 2}]});
    let refused = |more: Value| {
        let gateway = serde_json::from_value(named(&more)).unwrap();
        lines(refusals(&gateway, Approval::Tenant, &lab(), &Config::default()).iter())
    };
    let always = refused(json!({}));
    assert!(always.iter().all(|line| !line.contains("destinations")), "{always:?}");
    for (more, start) in [
        (json!({"bgp": bgp}), "spec.bgp: announces routes"),
        (json!({"bgpConf": "a"}), "spec.bgpConf: announces routes"),
        (json!({"destinations": {"resolvers": ["10.96.0.10"]}}), "spec.destinations.resolvers: has queries sent"),
    ] {
        let added: Vec<_> = refused(more).into_iter().filter(|line| !always.contains(line)).collect();
        assert!(added.len() == 1 && added[0].starts_with(start), "{added:?}");
    }
}
