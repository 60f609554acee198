use std::fs;

use serde_json::{Value, json};

use crate::{NETWORK, cases, gateway, postern};

const VALID: &str = "external: {subnet: external}, sources: [{cidrs: [10.16.8.0/24]}]";

fn said(findings: &Value, severity: &str) -> Vec<String> {
    let all = findings.as_array().unwrap().iter().filter(|it| it["severity"] == severity && it["file"] == "<stdin>");
    all.map(|it| format!("{}: {}", it["field"].as_str().unwrap(), it["message"].as_str().unwrap())).collect()
}

#[test]
fn says_of_every_admission_case_what_the_webhook_must() {
    for case in cases::all() {
        let world = "tests/e2e/admission/lab.yaml tests/e2e/admission/world.yaml";
        let ran = postern(&format!("check -o json {world} -"), case.manifest.to_string());
        for (severity, expected) in [("error", &case.errors), ("warning", &case.warnings)] {
            let said = said(&ran.json(), severity);
            assert!(
                cases::missing(expected, &said).is_empty() && said.len() == expected.len(),
                "{}: {said:#?}",
                case.name
            );
        }
        assert_eq!(ran.code, i32::from(!case.errors.is_empty()), "{}", case.name);
    }
}

#[test]
fn two_vpcs_may_not_send_one_range_untranslated_into_one_external_subnet() {
    let tenant = |vpc: &str| {
        let kind = "apiVersion: kubeovn.io/v1, kind";
        let sides = format!("vpc: {vpc}, internal: {{subnet: {vpc}-pods}}, external: {{subnet: external}}");
        format!(
            "---\n{{{kind}: Vpc, metadata: {{name: {vpc}}}}}\n\
             ---\n{{{kind}: Subnet, metadata: {{name: {vpc}-pods}}, spec: {{vpc: {vpc}, cidrBlock: 172.20.0.0/24}}}}\n\
             ---\n{}",
            gateway(vpc, &format!("{sides}, sources: [{{cidrs: [172.20.0.0/24], snat: false}}]"))
        )
    };
    let ran = postern("check -o json -", format!("{NETWORK}{}{}", tenant("red"), tenant("blue")));
    let expected = "spec.sources[0].cidrs[0]: gateway shop/red of VPC red also sends 172.20.0.0/24 untranslated into \
                    subnet external, so replies can reach the wrong VPC; set snat: true on one of them, or use \
                    another external subnet";
    assert_eq!((ran.code, said(&ran.json(), "error")), (1, vec![expected.to_owned()]));
}

#[test]
fn other_projects_kinds_are_held_to_their_layout() {
    let network = "k8s.plugin.opnfv.org/v1alpha1, kind: Network";
    let export = "networking.kubeslice.io/v1beta1, kind: ServiceExport";
    for (kind, spec, expected) in [
        (
            network,
            "cniType: ovn4nfv, ipv4Subnets: [{subnet: 172.30.1.0/24, gatway: 172.30.1.1/24}]",
            [
                "spec.ipv4Subnets[0].gatway: unknown field; did you mean gateway?",
                "spec.ipv4Subnets[0].name: is required",
            ],
        ),
        (
            network,
            "cniType: ovn4nfv, ipv6Subnets: [{name: 6, subnet: 'fd00:1::/64'}]",
            [
                "spec.ipv4Subnets: is required; for IPv6 alone, write ipv4Subnets: []",
                "spec.ipv6Subnets[0].name: must be a string; put it in quotes",
            ],
        ),
        (
            "networking.kubeslice.io/v1, kind: ServiceExport",
            "slice: red, selector: {matchLabels: {app: api}}, ports: [{containerPort: 80, serviceProtocol: GRPC}]",
            [
                "apiVersion: no such API; did you mean networking.kubeslice.io/v1beta1?",
                "spec.ports[0].serviceProtocol: must be HTTP or HTTPS, not \"GRPC\"",
            ],
        ),
        (
            export,
            "slice: red, aliasses: [a.example], selector: {matchLabel: {app: api}, matchLabels: {a: b}}, ports: [{name: http, containerPort: 80}]",
            [
                "spec.aliasses: unknown field; did you mean aliases?",
                "spec.selector.matchLabel: unknown field; did you mean matchLabels?",
            ],
        ),
    ] {
        let ran =
            postern("check -o json -", format!("{{apiVersion: {kind}, metadata: {{name: a}}, spec: {{{spec}}}}}"));
        let mut errors = said(&ran.json(), "error");
        errors.sort();
        assert_eq!(errors, expected);
    }
}

#[test]
fn a_cluster_that_cannot_be_reached_is_an_error_that_names_the_fix() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{closed}")}}],
    });
    let ran = postern("status --kubeconfig /dev/stdin", config.to_string());
    assert!(ran.code == 2 && ran.err.contains("cannot connect to the API server: Connection refused"), "{ran:?}");
}

#[test]
fn the_examples_pass_together_without_a_warning() {
    let ran = postern("check --strict examples", "");
    assert_eq!(ran.code, 0, "{ran:?}");
    // Each file holds one object that Postern admits, but for network.yaml, which holds two that it does not.
    let admitted = fs::read_dir("examples").unwrap().count() - 1;
    assert!(ran.out.starts_with(&format!("Checked {admitted} objects and skipped 2 ")), "{ran:?}");
}

#[test]
fn a_finding_points_at_its_line_or_at_the_parent_of_what_is_missing() {
    let manifest = "# a comment\n---\napiVersion: postern.dev/v1\nkind: VpcEgressGateway\nmetadata:\n  name: a\nspec:\n  \
                    replcas: 2\n  policies:\n    - ipBlocks:\n        - 10.0.0.0/8\n        - 10.0.0.0/33\n";
    let ran = postern("check -o json -n shop -", manifest);
    let found = ran.json();
    let lines: Vec<_> = found.as_array().unwrap().iter().map(|it| json!([it["line"], it["field"]])).collect();
    assert_eq!(
        json!(lines),
        json!([[7, "spec.externalSubnet"], [8, "spec.replcas"], [12, "spec.policies[0].ipBlocks[1]"]])
    );
    let expected = json!({
        "file": "<stdin>", "line": 8, "kind": "VpcEgressGateway", "namespace": "shop", "name": "a",
        "severity": "error", "field": "spec.replcas", "message": "unknown field; did you mean replicas?",
    });
    assert_eq!((ran.code, &found[1]), (1, &expected));
    let text = postern("check -", manifest).out;
    assert!(text.contains("--> <stdin>:12:11") && text.contains("^^^^^^^^^^^") && !text.contains('\x1b'), "{text}");
}

#[test]
fn a_warning_fails_only_with_strict() {
    let input = format!("{NETWORK}---\n{}", gateway("a", &VALID.replace("subnet: external", "subnet: extrenal")));
    let ran = postern("check -", &input);
    assert!(ran.code == 0 && ran.out.contains("Subnet extrenal does not exist"), "{ran:?}");
    assert_eq!(postern("check --strict -", &input).code, 1);
}

#[test]
fn a_gateway_alone_is_not_blamed_for_what_the_input_cannot_show() {
    let ran = postern("check --strict -o json -", gateway("a", VALID));
    assert_eq!((ran.code, ran.json()), (0, json!([])));
}

#[test]
fn of_two_gateways_with_one_address_the_later_is_told_that_it_waits() {
    let spec = |range| format!("external: {{subnet: external, ips: [198.51.100.9]}}, sources: [{{cidrs: [{range}]}}]");
    let input = [gateway("a", &spec("10.1.0.0/16")), gateway("b", &spec("10.2.0.0/16"))].join("---\n");
    let found = postern("check -o json -", input).json();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["name"], &found[0]["line"]), (1, &json!("b"), &json!(9)));
    assert!(said(&found, "warning")[0].contains("also listed by gateway shop/a; this gateway waits"));
}

#[test]
fn mistakes_outside_the_spec_are_errors_too() {
    for (right, wrong, expected) in [
        ("postern.dev/v2", "postern.dev/v3", "apiVersion: must be postern.dev/v2"),
        ("postern.dev/v2", "postren.dev/v2", "apiVersion: no such API; did you mean postern.dev/v2?"),
        ("VpcEgress", "VPCEgress", "kind: no such kind; did you mean VpcEgressGateway?"),
        ("namespace:", "namspace:", "metadata.namspace: unknown field; did you mean namespace?"),
        ("spec:", "sepc:", "sepc: unknown field; did you mean spec?"),
        ("name: a,", "", "metadata.name: is required"),
        ("name: a,", "name: A_b,", "metadata.name: \"A_b\""),
        ("name: a,", "name: a, labels: {on: no},", "metadata.labels.true: invalid type: boolean"),
        ("{name: a, namespace: shop}", "[a]", "metadata: invalid type"),
    ] {
        let ran = postern("check -o json -", gateway("a", VALID).replace(right, wrong));
        let errors = said(&ran.json(), "error");
        assert!(ran.code == 1 && errors.iter().any(|error| error.starts_with(expected)), "{wrong}: {errors:?}");
    }
}

#[test]
fn an_unknown_field_of_a_kube_ovn_gateway_is_an_error() {
    let manifest = include_str!("../../examples/kube-ovn.yaml").replace("externalIPs", "externalIps");
    let errors = said(&postern("check -o json -", manifest).json(), "error");
    assert_eq!(errors, ["spec.externalIps: unknown field; did you mean externalIPs?"]);
}

/// What is said of the unknown fields of a gateway.
fn unknown(version: &str, spec: &str) -> Vec<String> {
    let ran = postern("check -o json -", gateway("a", spec).replace("postern.dev/v2", version));
    said(&ran.json(), "error").into_iter().filter(|error| error.contains("unknown field")).collect()
}

#[test]
fn a_field_of_the_other_version_is_answered_with_the_one_to_use() {
    let [v1, v2] = ["postern.dev/v1", "postern.dev/v2"];
    for (version, spec, field, instead) in [
        (v2, "externalSubnet: a", "externalSubnet", "spec.external.subnet"),
        (v2, "externalIPs: []", "externalIPs", "spec.external.ips"),
        (v2, "image: a", "image", "spec.workload.image"),
        (v2, "selectors: []", "selectors", "spec.sources[].pods"),
        (v2, "policies: []", "policies", "spec.sources[].subnets or spec.sources[].cidrs"),
        (v2, "sources: [{ipBlocks: []}]", "sources[0].ipBlocks", "cidrs"),
        (v2, "sources: [{podSelector: {}}]", "sources[0].podSelector", "pods.podSelector"),
        (v1, "external: {}", "external", "spec.externalSubnet, spec.externalIPs or spec.externalIPPool"),
        (v1, "policies: [{cidrs: []}]", "policies[0].cidrs", "ipBlocks"),
        (v1, "policies: [{pods: {}}]", "policies[0].pods", "spec.selectors"),
        ("kubeovn.io/v1", "sources: []", "sources", "spec.selectors or spec.policies"),
    ] {
        assert_eq!(unknown(version, spec), [format!("spec.{field}: unknown field; in this version, use {instead}")]);
    }
    assert_eq!(unknown(v1, "precedence: 1"), ["spec.precedence: unknown field; only postern.dev/v2 has it"]);
    assert_eq!(unknown(v2, "evpnConf: a"), ["spec.evpnConf: unknown field; Postern does not support it"]);
    assert_eq!(unknown(v2, "destinations: {hosts: []}"), ["spec.destinations.hosts: unknown field; use names"]);
    assert_eq!(unknown(v2, "bfd: {selectors: []}"), ["spec.bfd.selectors: unknown field"]);
}

#[test]
fn labels_straight_under_a_selector_are_sent_to_match_labels() {
    for (pods, field, hint) in [
        ("podSelector: {app: api}", "podSelector.app", "put labels under matchLabels"),
        ("namespaceSelector: {tier: 1}", "namespaceSelector.tier", "put labels under matchLabels"),
        ("podSelector: {matchLabel: {app: api}}", "podSelector.matchLabel", "did you mean matchLabels?"),
    ] {
        let said = unknown("postern.dev/v2", &format!("sources: [{{pods: {{{pods}}}}}]"));
        assert_eq!(said, [format!("spec.sources[0].pods.{field}: unknown field; {hint}")]);
    }
}

#[test]
fn other_kinds_are_skipped() {
    let ran = postern("check -", "{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, spec: 3}");
    assert!(ran.code == 0 && ran.out.contains("skipped 1"), "{ran:?}");
}

#[test]
fn a_folder_is_read_whole_but_for_hidden_entries_and_other_files() {
    let folder = tempfile::tempdir().unwrap();
    let bad = gateway("a", &format!("{VALID}, replicas: 11"));
    for (name, text) in [("deep/er/a.YML", bad.as_str()), (".git/b.yaml", "{"), ("README.md", "{")] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let path = folder.path().display();
    let found = postern(&format!("check -o json {path} {path}/deep"), "").json();
    assert_eq!(found.as_array().unwrap().len(), 1);
    assert!(found[0]["file"].as_str().unwrap().ends_with("a.YML"));
    let ran = postern(&format!("check {path}/absent.yaml docs"), "");
    assert!(ran.code == 2 && ran.err.contains("absent.yaml: ") && ran.err.contains("holds no .yaml"), "{ran:?}");
}

#[test]
fn kube_ovns_own_subnets_need_not_be_in_the_input() {
    let subnet = "{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: outside}, \
                  spec: {provider: outside.default, cidrBlock: 198.51.100.0/24, gateway: 198.51.100.1}}";
    let check = |source: &str| {
        let spec = format!("external: {{subnet: outside}}, sources: [{{subnets: [{source}]}}]");
        postern("check --strict -", format!("{subnet}\n---\n{}", gateway("a", &spec)))
    };
    assert_eq!(check("ovn-default").code, 0);
    assert!(check("ovn-defualt").out.contains("Subnet ovn-defualt does not exist yet"));
}

#[test]
fn what_is_valid_and_most_likely_not_meant_gets_a_warning_or_a_hint() {
    let subnet = |name, spec| {
        format!("{{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n---\n")
    };
    let world = subnet("inner", "cidrBlock: '10.16.0.0/16,fd00:10:16::/112'")
        + &subnet("outer", "cidrBlock: '198.51.100.0/24,2001:db8:1::/64', provider: outer.default.ovn")
        + "{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: kubernetes}, spec: {cidrs: [10.96.0.0/12]}}\n---\n";
    for (external, source, more, wanted) in [
        ("ips: [198.51.100.9]", "inner", "", "spec.external.ips: lists no IPv6 address"),
        ("", "inner", "bfd: {enabled: false, minRX: 100}", "spec.bfd.enabled: is not true"),
        ("", "outer", "", "spec.sources[0].subnets[0]: outer is the subnet that traffic leaves by"),
        ("", "inner", "destinations: {include: [10.96.0.20]}", "include[0]: lies in the Service range 10.96.0.0/12"),
        ("", "inner", "priority: 1", "spec.priority: unknown field; use precedence"),
        ("", "inner", "destinations: {ports: [443]}", "write {port: 443}"),
    ] {
        let spec = format!(
            "internal: {{subnet: inner}}, external: {{subnet: outer, {external}}}, sources: [{{subnets: [{source}]}}], {more}"
        );
        let ran = postern("check -", world.clone() + &gateway("a", &spec));
        assert!(ran.out.contains(wanted), "{wanted}: {ran:?}");
    }
}
