use super::*;

fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "kubeovn.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn lab_with(kind: &str, name: &str, spec: &Value) -> Cluster {
    let mut cluster = lab();
    add(&mut cluster, [object(kind, name, spec)]);
    cluster
}

#[test]
fn a_vlan_subnet_with_a_router_port_is_accepted() {
    let manifest = gateway(&json!({"internal": {"subnet": "vlan"}, "sources": [{"subnets": ["vlan"]}]}));
    for port in ["logicalGateway", "u2oInterconnection"] {
        let cluster = lab_with("Subnet", "vlan", &json!({"cidrBlock": "10.70.0.0/24", "vlan": "a", port: true}));
        assert_said(create(&manifest, &cluster).iter(), &[]);
    }
}

#[test]
fn a_cidr_in_an_unrouted_subnet_is_accepted_only_if_the_gateways_vpc_routes_it_too() {
    let manifest = gateway(&json!({"sources": [{"cidrs": ["198.51.100.0/25"]}]}));
    let routed_in = |vpc| lab_with("Subnet", "same", &json!({"vpc": vpc, "cidrBlock": "198.51.100.0/26"}));
    assert_said(create(&manifest, &routed_in("ovn-cluster")).iter(), &[]);
    assert_said(
        create(&manifest, &routed_in("other")).errors(),
        &[("spec.sources[0].cidrs[0]", "lies in subnet external")],
    );
}

#[test]
fn a_pool_counts_only_addresses_that_kube_ovn_hands_out() {
    let manifest = gateway(&json!({"replicas": 2, "external": {"ipPool": "pool"}}));
    let validate =
        |ips: Value| create(&manifest, &lab_with("IPPool", "pool", &json!({"subnet": "external", "ips": ips})));
    let field = "spec.external.ipPool";
    assert_said(validate(Value::Null).iter(), &[]);
    assert_said(validate(json!(["198.51.0.0/16", "2001:db8:1::/64"])).iter(), &[]);
    assert_said(validate(json!(["198.51.100.8/31", "2001:db8:1::..2001:db8:1::2"])).warnings(), &[(field, "2 IPv6")]);
    for unusable in ["198.51.100.0..198.51.100.1", "198.51.100.255", "192.0.2.8"] {
        assert_said(validate(json!([unusable, "2001:db8:1::8/127"])).errors(), &[(field, "has no IPv4 address")]);
    }
}

#[test]
fn ecmp_is_warned_of_only_where_several_replicas_carry_ipv6() {
    let cluster = lab_with("Subnet", "v4", &json!({"cidrBlock": "10.70.0.0/24"}));
    for (patch, warned) in [
        (json!({}), true),
        (json!({"sources": [{"pods": {}}]}), true),
        (json!({"replicas": 1}), false),
        (json!({"balancing": "PerSource"}), false),
        (json!({"sources": [{"subnets": ["v4"]}]}), false),
        (json!({"internal": {"subnet": "v4"}}), false),
        (json!({"destinations": {"include": ["203.0.113.0/24"]}}), false),
    ] {
        let mut spec = json!({"replicas": 2, "sources": [{"subnets": ["ovn-default"]}]});
        json_patch::merge(&mut spec, &patch);
        let findings = create(&gateway(&spec), &cluster);
        let expected = warned.then_some(("spec.balancing", "fragments of an IPv6 packet"));
        assert_said(findings.iter().filter(|it| it.field == "spec.balancing"), expected.as_slice());
    }
}

#[test]
fn subnets_of_one_ovn_provider_are_not_warned_of() {
    let subnet = |cidr| json!({"provider": "external.kube-system.ovn", "cidrBlock": cidr});
    let mut cluster = lab_with("Subnet", "a", &subnet("192.0.2.0/25"));
    add(&mut cluster, [object("Subnet", "b", &subnet("192.0.2.128/25"))]);
    assert_said(create(&gateway(&json!({"external": {"subnet": "a"}})), &cluster).iter(), &[]);
}
