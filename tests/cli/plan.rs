use std::{collections::BTreeSet, net::IpAddr};

use serde_json::{Value, json};

use crate::{NETWORK, gateway, postern};

fn plan(documents: &[String]) -> Value {
    postern("plan -o json -", format!("{NETWORK}---\n{}", documents.join("---\n"))).json()
}

fn priorities(item: &Value) -> Vec<u64> {
    item["rows"]["policies"].as_array().unwrap().iter().map(|policy| policy["priority"].as_u64().unwrap()).collect()
}

#[test]
fn every_example_has_a_deployment_and_rows_with_nothing_to_wait_for() {
    for item in postern("plan -o json examples", "").json()["items"].as_array().unwrap() {
        assert_eq!(item["obstacles"], json!([]), "{}", item["name"]);
        assert!(
            item["kind"] != "VpcEgressGateway"
                || item["objects"][0]["kind"] == "Deployment" && !priorities(item).is_empty()
        );
    }
}

#[test]
fn the_text_shows_the_workload_the_rows_and_what_was_assumed() {
    let ran = postern("plan --agent-image example.com/postern:1 examples/network.yaml examples/failover.yaml", "");
    for line in [
        "+ Deployment postern-system/payments-payments-",
        "+ Vip for 198.51.100.20",
        "replicas: 2, image: example.com/postern:1",
        "reroute to 10.16.0.2, 10.16.0.3 while BFD is up",
        "priority 29058: drop",
        "note: assumed that Services are in 10.96.0.0/12",
    ] {
        assert!(ran.code == 0 && ran.out.contains(line), "{line}\n{}{}", ran.out, ran.err);
    }
}

#[test]
fn the_higher_precedence_gets_the_higher_policies_and_the_pod() {
    let spec = |more| format!("external: {{subnet: external}}, sources: [{{cidrs: [10.16.8.0/24]}}], {more}");
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: api}, status: {podIP: 10.16.8.5}}\n".into();
    let partner = spec("precedence: 1, destinations: {include: [203.0.113.0/24]}");
    let plan = plan(&[gateway("all", &spec("replicas: 1")), gateway("partner", &partner), pod]);
    assert!(priorities(&plan["items"][0]).iter().max() < priorities(&plan["items"][1]).iter().min());
    let to = "shop/partner (subnet external) to 203.0.113.0/24; \
              shop/all (subnet external) to anywhere outside but 203.0.113.0/24";
    assert_eq!(plan["pods"], json!([{"pod": "default/api", "from": "the normal exit", "to": to}]));
}

#[test]
fn a_pods_exit_is_told_by_port_and_name_with_what_is_dropped() {
    let spec = |to| format!("external: {{subnet: external}}, sources: [{{cidrs: [10.16.8.0/24]}}], destinations: {to}");
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: api}, status: {podIP: 10.16.8.5}}\n".into();
    let bank = spec("{names: [api.bank.example], ports: [{port: 443}], otherwise: Drop}");
    let plan = plan(&[gateway("bank", &bank), gateway("mail", &spec("{ports: [{port: 25}]}, precedence: 1")), pod]);
    let to = "shop/mail (subnet external) to anywhere outside at 25/tcp; \
              shop/bank (subnet external) to api.bank.example at 443/tcp; \
              shop/bank (dropped) to anywhere outside at any port but 25/tcp";
    assert_eq!(plan["pods"][0]["to"], to);
}

#[test]
fn a_missing_subnet_is_named_and_an_invalid_gateway_has_no_plan() {
    let waiting = plan(&[gateway("a", "external: {subnet: absent}, sources: [{pods: {}}]")]);
    assert!(waiting["items"][0]["obstacles"][0].as_str().unwrap().contains("Subnet absent does not exist"));
    let ran = postern("plan -", gateway("a", "external: {subnet: external}"));
    assert!(ran.code == 1 && ran.out.is_empty() && ran.err.contains("spec.sources"), "{ran:?}");
}

#[test]
fn a_gateway_that_cannot_start_drops_only_if_it_does_so_from_creation() {
    let drops = |subnet: &str, policy: &str| {
        let spec = format!("external: {{subnet: {subnet}}}, sources: [{{pods: {{}}}}], whenUnavailable: {policy}");
        plan(&[gateway("a", &spec)])["items"][0]["rows"].to_string().contains("drop.ip4")
    };
    assert!(!drops("absent", "Drop"));
    assert!(drops("absent", "DropFromCreation"));
    assert!(drops("external", "Drop"));
}

/// Every address that a gateway's rows name.
fn addresses(item: &Value) -> BTreeSet<IpAddr> {
    let rows = item["rows"].to_string();
    rows.split('"').filter_map(|text| text.parse().ok()).collect()
}

#[test]
fn example_addresses_avoid_pods_and_other_gateways() {
    let spec = |more| format!("external: {{subnet: external}}, sources: [{{pods: {{}}}}], {more}");
    let theirs = "externalSubnet: external, externalIPs: [198.51.100.2], internalIPs: [10.16.0.4], selectors: [{}]";
    let pod = "{apiVersion: v1, kind: Pod, status: {podIP: 10.16.0.2}, metadata: {name: api, \
               annotations: {external.kube-system.kubernetes.io/ip_address: 198.51.100.3}}}\n";
    let plan = plan(&[
        gateway("a", &spec("replicas: 2")),
        gateway("b", &spec("replicas: 1")),
        gateway("c", &spec("internal: {ips: [10.16.0.3]}")),
        gateway("d", theirs).replace("postern.dev/v2", "kubeovn.io/v1"),
        pod.into(),
    ]);
    let hops = [0, 1, 2].map(|index| json!(addresses(&plan["items"][index])));
    assert_eq!(hops, [json!(["10.16.0.5", "10.16.0.6"]), json!(["10.16.0.7"]), json!(["10.16.0.3"])]);
    // A replica's share of the pods is named after its external address.
    let rows = plan["items"][0]["rows"].to_string().replace('_', ".");
    assert_eq!(
        [2, 3, 4, 5].map(|host| rows.contains(&format!("198.51.100.{host}"))),
        [false, false, true, true],
        "{rows}"
    );
}

fn dual_stack(document: &str) -> String {
    let network = NETWORK.replace("198.51.100.0/24", "198.51.100.0/24,2001:db8:1::/64");
    let inside = "{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: ovn-default}, \
                  spec: {cidrBlock: '10.16.0.0/16,fd00:10:16::/64'}}";
    format!("{network}---\n{inside}\n---\n{document}")
}

#[test]
fn an_assumed_bfd_port_has_every_family_of_its_vpc() {
    let spec = "external: {subnet: external}, sources: [{pods: {}}], bfd: {enabled: true}";
    let plan = postern("plan -o json -", dual_stack(&gateway("a", spec))).json();
    assert_eq!(plan["items"][0]["rows"]["bfd"].as_array().unwrap().len(), 2, "{plan}");
}

#[test]
fn a_family_that_the_listed_addresses_leave_out_gets_an_example() {
    let spec = "internal: {ips: [10.16.0.9]}, external: {subnet: external, ips: [198.51.100.9]}, sources: [{pods: {}}]";
    let plan = postern("plan -o json -", dual_stack(&gateway("a", spec))).json();
    assert_eq!(json!(addresses(&plan["items"][0])), json!(["10.16.0.9", "fd00:10:16::2"]));
}

#[test]
fn an_input_with_nothing_to_plan_is_not_called_unchanged() {
    for file in ["network", "kube-ovn", "service-export"] {
        let ran = postern(&format!("plan examples/{file}.yaml"), "");
        assert!(ran.code == 0 && ran.out.starts_with("Nothing to plan: the input has no postern.dev"), "{ran:?}");
    }
}
