//! What the CRDs of other projects' kinds demand, as far as the kinds' own rules would not notice.

use serde_json::Value;

use crate::{
    api::{
        Findings, Kind, Unknown, View,
        views::{AntreaGateway, Network, ServiceExport},
    },
    input::Document,
};

#[derive(Clone, Copy)]
enum Shape {
    /// The kind's own rules decode it.
    Decoded,
    Text,
    Switch,
    /// With a hint for whoever has left it out.
    Required(&'static Shape, &'static str),
    List(&'static Shape),
    Object(&'static [(&'static str, Shape)]),
}

use Shape::{Decoded, List, Object, Required, Switch, Text};

const SUBNETS: Shape =
    List(&Object(&[("excludeIps", Decoded), ("gateway", Decoded), ("name", Required(&Text, "")), ("subnet", Decoded)]));
const NETWORK: Shape = Object(&[
    ("cniType", Decoded),
    (
        "dns",
        Object(&[("domain", Text), ("nameservers", List(&Text)), ("options", List(&Text)), ("search", List(&Text))]),
    ),
    ("ipv4Subnets", Required(&SUBNETS, "; for IPv6 alone, write ipv4Subnets: []")),
    ("ipv6Subnets", SUBNETS),
    ("routes", List(&Object(&[("dst", Required(&Text, "")), ("gw", Text)]))),
]);
const PORT: Shape = Object(&[
    ("containerPort", Decoded),
    ("name", Decoded),
    ("protocol", Decoded),
    ("servicePort", Decoded),
    ("serviceProtocol", Decoded),
]);
const SELECTOR: Shape = Object(&[
    ("matchExpressions", List(&Object(&[("key", Decoded), ("operator", Decoded), ("values", Decoded)]))),
    ("matchLabels", Decoded),
]);
const EXPORT: Shape = Object(&[
    ("aliases", Decoded),
    ("ingressEnabled", Switch),
    ("ports", List(&PORT)),
    ("selector", SELECTOR),
    ("slice", Decoded),
]);
const LAYOUTS: [(Kind, &str, Shape); 3] = [
    (Network::KIND, "spec", NETWORK),
    (ServiceExport::KIND, "spec", EXPORT),
    (AntreaGateway::KIND, "wireGuard", Object(&[("publicKey", Text)])),
];

/// `object` is the document without its nulls.
pub fn check(document: &Document, object: &Value, findings: &mut Findings) {
    for (kind, field, shape) in LAYOUTS.iter().filter(|(kind, ..)| kind.group == document.group()) {
        if document.api_version() != kind.api_version() {
            findings.error("apiVersion", format!("no such API; did you mean {}?", kind.api_version()));
        }
        shape.check(&object[field], field, findings);
    }
}

impl Shape {
    fn check(self, value: &Value, path: &str, findings: &mut Findings) {
        match (self, value) {
            (Required(_, hint), Value::Null) => findings.error(path, format!("is required{hint}")),
            (Required(shape, _), _) => shape.check(value, path, findings),
            (Decoded, _) | (_, Value::Null) | (Text, Value::String(_)) | (Switch, Value::Bool(_)) => {}
            (Text, _) => findings.error(path, "must be a string; put it in quotes"),
            (Switch, _) => findings.error(path, "must be true or false"),
            (List(shape), Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    shape.check(item, &format!("{path}[{index}]"), findings);
                }
            }
            (Object(fields), Value::Object(_)) => {
                unknown(
                    value,
                    &format!("{path}."),
                    &fields.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
                    findings,
                );
                for (name, shape) in fields {
                    shape.check(&value[name], &format!("{path}.{name}"), findings);
                }
            }
            (List(_), _) => findings.error(path, "must be a list"),
            (Object(_), _) => findings.error(path, "must be an object"),
        }
    }
}

pub fn unknown(object: &Value, prefix: &str, known: &[&str], findings: &mut Findings) {
    let fields = object.as_object().into_iter().flatten();
    for (name, value) in fields.filter(|(name, _)| !known.contains(&name.as_str())) {
        let field = Unknown::new(name, value);
        findings.error(format!("{prefix}{}", field.name), Unknown::message(field.guess(known, 2)));
    }
}
