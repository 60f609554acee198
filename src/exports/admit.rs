//! What an export may say, alone and beside the others.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::api::{
    Cluster, Finding, Findings, Key, Severity, review,
    syntax::{self, Quoted},
    views::{ExportPort, ExportSpec, ServiceExport, Slice},
};

pub fn review(object: &Value, old: Option<&Value>, cluster: &Cluster) -> Findings {
    review::review(object, old, |export: &ServiceExport| {
        let mut findings = shape(export);
        check_aliases(export, cluster, &mut findings);
        check_name(&export.metadata.key(), cluster, &mut findings);
        check_slice(export, cluster, &mut findings);
        if let Some(value) = export.publish_not_ready.as_deref().filter(|value| !["true", "false"].contains(value)) {
            let field = format!("metadata.annotations[{}]", ServiceExport::PUBLISH_NOT_READY);
            findings.error(field, format!("must be \"true\" or \"false\", not {}", Quoted(value)));
        }
        findings
    })
}

/// The rules without which an export cannot be published at all.
pub fn shape(ServiceExport { metadata, spec, .. }: &ServiceExport) -> Findings {
    let mut findings = Findings::default();
    if metadata.name.len() > 63 {
        findings.error("metadata.name", "becomes a DNS label and a label value; use at most 63 characters");
    }
    if spec.slice.is_empty() {
        findings.error("spec.slice", "name the slice to export to");
    } else if let Err(reason) = syntax::name(&spec.slice).and_then(|()| syntax::label_value(&spec.slice)) {
        findings.error("spec.slice", reason);
    }
    check_selector(spec, &mut findings);
    check_ports(&spec.ports, &mut findings);
    findings
}

/// DNS ignores case, so aliases may have capitals.
pub fn alias(text: &str) -> Result<(), String> {
    let valid = syntax::is_name(&text.to_ascii_lowercase()) && text.split('.').all(|label| label.len() <= 63);
    valid.then_some(()).ok_or_else(|| {
        format!("{} is not a DNS name: use letters, digits and '-', in parts of up to 63 joined by '.'", Quoted(text))
    })
}

/// Whether the slice takes exports from `namespace`.
pub fn is_onboarded(namespace: &str, name: &str, slice: &Slice) -> bool {
    slice.namespaces.contains(namespace) || namespace.strip_suffix("-vpc-access-gw-system") == Some(name)
}

fn check_selector(spec: &ExportSpec, findings: &mut Findings) {
    let Some(selector) = &spec.selector else {
        return findings.error("spec.selector", "say which pods to export, as in matchLabels: {app: api}");
    };
    syntax::check_label_selector(selector, "spec.selector", &mut |field, message| findings.error(field, message));
    if selector.match_labels.iter().flatten().count() + selector.match_expressions.iter().flatten().count() == 0 {
        let message = "an empty selector would export every pod of the namespace; name a label that the pods have";
        findings.error("spec.selector", message);
    }
}

fn check_ports(ports: &[ExportPort], findings: &mut Findings) {
    if ports.is_empty() {
        findings.error("spec.ports", "list at least one port");
    }
    let (mut names, mut served) = (HashSet::new(), HashSet::new());
    for (index, port) in ports.iter().enumerate() {
        let field = |name| format!("spec.ports[{index}].{name}");
        let name = &port.name;
        if name.is_empty() {
            if ports.len() > 1 {
                findings.warn(field("name"), "importing clusters make a Service, which needs a name for each port");
            }
        } else if name.len() > 63 || name.contains('.') || !syntax::is_name(name) {
            let message =
                format!("{} is not a port name: use up to 63 lower-case letters, digits and '-'", Quoted(name));
            findings.error(field("name"), message);
        } else if !names.insert(name) {
            findings.error(field("name"), format!("{} names an earlier port too; rename one", Quoted(name)));
        }
        for (name, number, least) in [("containerPort", port.container_port, 1), ("servicePort", port.service_port, 0)]
        {
            if !(least..=65_535).contains(&number) {
                findings.error(field(name), format!("{number} is not a port; use 1 to 65535"));
            }
        }
        let protocol = port.protocol_or_tcp();
        if !["TCP", "UDP", "SCTP"].contains(&protocol) {
            findings.error(field("protocol"), format!("must be TCP, UDP or SCTP, not {}", Quoted(protocol)));
        }
        if !["", "HTTP", "HTTPS"].contains(&&*port.service_protocol) {
            let message = format!("must be HTTP or HTTPS, not {}", Quoted(&port.service_protocol));
            findings.error(field("serviceProtocol"), message);
        }
        if !served.insert((port.container_port, port.service_port, protocol)) {
            let message = format!("{}/{protocol} is listed twice; remove one", port.container_port);
            findings.error(field("containerPort"), message);
        }
    }
}

fn check_aliases(ServiceExport { metadata, spec, .. }: &ServiceExport, cluster: &Cluster, findings: &mut Findings) {
    let own = metadata.key();
    let others = cluster.exports.iter().filter(|(key, other)| **key != own && other.spec.slice == spec.slice);
    let mut taken: HashMap<String, &Key> = others
        .flat_map(|(key, other)| other.spec.aliases.iter().map(move |alias| (alias.to_ascii_lowercase(), key)))
        .collect();
    for (index, text) in spec.aliases.iter().enumerate() {
        let field = format!("spec.aliases[{index}]");
        match (alias(text), taken.insert(text.to_ascii_lowercase(), &own)) {
            (Err(reason), _) => findings.error(field, reason),
            (_, Some(owner)) if *owner == own => findings.error(field, format!("{} is listed twice", Quoted(text))),
            (_, Some(owner)) => {
                findings
                    .error(field, format!("{} is an alias of {owner} in the same slice; choose another", Quoted(text)));
            }
            _ => {}
        }
    }
}

/// The hub and Istio name an export by joining its name and namespace with a dash. These all give `joined`.
pub fn readings(joined: &str) -> impl Iterator<Item = Key> {
    joined.match_indices('-').map(|(at, _)| Key::new(&joined[at + 1..], &joined[..at]))
}

fn check_name(own: &Key, cluster: &Cluster, findings: &mut Findings) {
    let joined = format!("{}-{}", own.name, own.namespace);
    if let Some(other) = readings(&joined).find(|key| key != own && cluster.exports.get(key).is_some()) {
        let message = format!("this export and {other} would both be {joined} on the hub; choose another name");
        findings.error("metadata.name", message);
    }
}

fn check_slice(ServiceExport { metadata, spec, .. }: &ServiceExport, cluster: &Cluster, findings: &mut Findings) {
    let (name, namespace) = (Quoted(&spec.slice), &metadata.namespace);
    match cluster.slices.get(&Key::new(Slice::NAMESPACE, &spec.slice)) {
        None if cluster.slices.synced && !spec.slice.is_empty() => {
            let message =
                format!("there is no Slice {name} in {}; nothing is exported until there is", Slice::NAMESPACE);
            findings.warn("spec.slice", message);
        }
        // A Slice from a file has no status to check.
        Some(slice) if slice.configured && !is_onboarded(namespace, &spec.slice, slice) => {
            let message = format!("the namespace {namespace} is not in slice {name}; nothing is exported until it is");
            findings.warn("spec.slice", message);
        }
        Some(slice) => findings.extend(unreachable_ports(spec, slice).map(|message| Finding {
            severity: Severity::Warning,
            field: "spec.ports[1]".into(),
            message,
        })),
        None => {}
    }
}

/// A slice's ingress has one port, and so cannot tell which port of an export a client asked for.
pub fn unreachable_ports(spec: &ExportSpec, slice: &Slice) -> Option<String> {
    let first = spec.ports.first().filter(|_| slice.ingress && spec.ports.len() > 1)?.container_port;
    Some(format!(
        "the slice's ingress leads every port to the first, {first}; give each other port an export of its own"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::Severity::{Error, Warning},
        exports::fixtures::{cluster, export, slice},
    };

    fn world() -> Cluster {
        cluster([&slice(&[], false), &export("eu-shop", "api", &json!({"aliases": ["Taken.example"]}))])
    }

    #[test]
    fn each_rule_names_its_field_and_reason() {
        let port = |port| json!({"ports": [{"name": "a", "containerPort": 80}, port]});
        let expression = json!({"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}});
        for (spec, severity, wanted) in [
            (json!({"ports": []}), Error, "spec.ports: list at least one port"),
            (port(json!({"name": "b", "containerPort": 0})), Error, "spec.ports[1].containerPort: 0 is not a port"),
            (port(json!({"name": "b", "containerPort": 1, "servicePort": 65_536})), Error, "servicePort: 65536 is not"),
            (port(json!({"name": "b", "containerPort": 80, "protocol": "TCP"})), Error, "80/TCP is listed twice"),
            (port(json!({"name": "b", "containerPort": 1, "protocol": "tcp"})), Error, "protocol: must be TCP, UDP or"),
            (port(json!({"name": "a", "containerPort": 1})), Error, r#"name: "a" names an earlier port"#),
            (port(json!({"name": "B", "containerPort": 1})), Error, r#"name: "B" is not a port name"#),
            (port(json!({"containerPort": 1})), Warning, "spec.ports[1].name: importing clusters"),
            (port(json!({"containerPort": "http"})), Error, "spec.ports[1].containerPort: invalid type"),
            (port(json!({"name": "b", "containerPort": 1, "serviceProtocol": "TCP"})), Error, "must be HTTP or HTTPS"),
            (json!({"selector": null}), Error, "spec.selector: say which pods"),
            (json!({"selector": {"matchLabels": null}}), Error, "spec.selector: an empty selector"),
            (expression, Error, "spec.selector.matchExpressions[0].values: the operator In needs"),
            (json!({"aliases": ["a_b"]}), Error, r#"spec.aliases[0]: "a_b" is not a DNS name"#),
            (json!({"aliases": ["a", "A"]}), Error, r#"spec.aliases[1]: "A" is listed twice"#),
            (json!({"aliases": ["taken.EXAMPLE"]}), Error, "is an alias of eu-shop/api in the same slice"),
            (json!({"slice": ""}), Error, "spec.slice: name the slice"),
            (
                json!({"slice": "blue", "aliases": ["taken.example"]}),
                Warning,
                r#"spec.slice: there is no Slice "blue""#,
            ),
        ] {
            let findings = review(&export("shop", "web", &spec), None, &world());
            assert!(
                matches!(&*findings, [it] if it.severity == severity && it.to_string().contains(wanted)),
                "{findings:?}"
            );
        }
    }

    #[test]
    fn several_ports_behind_an_ingress_get_a_warning() {
        let ports = json!({"ports": [{"name": "a", "containerPort": 80}, {"name": "b", "containerPort": 81}]});
        let findings = review(&export("shop", "web", &ports), None, &cluster([&slice(&[], true)]));
        assert!(matches!(&*findings, [it] if it.severity == Warning && it.message.contains("to the first, 80")));
    }

    #[test]
    fn a_name_must_fit_a_label_and_be_its_own_on_the_hub() {
        let message =
            |namespace, name: &str| review(&export(namespace, name, &json!({})), None, &world())[0].to_string();
        assert!(message("shop", "api-eu").contains("eu-shop/api would both be api-eu-shop on the hub"));
        assert!(message("shop", &"a".repeat(64)).contains("at most 63 characters"));
        assert!(message("bank", "api").contains("the namespace bank is not in slice"));
        assert!(review(&export("red-vpc-access-gw-system", "api", &json!({})), None, &world()).is_empty());
    }

    #[test]
    fn an_update_is_refused_only_for_what_it_makes_wrong() {
        let aliased = |aliases| export("shop", "web", &json!({"aliases": aliases}));
        let old = aliased(json!(["taken.example"]));
        assert!(!review(&aliased(json!(["new", "taken.example"])), Some(&old), &world()).has_errors());
        let findings = review(&aliased(json!(["taken.example", "-"])), Some(&old), &world());
        assert_eq!(findings.errors().map(|error| &*error.field).collect::<Vec<_>>(), ["spec.aliases[1]"]);
    }
}
