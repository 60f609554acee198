//! `postern convert`

use clap::ValueEnum;
use serde_json::{Value, json};

use super::{
    check::{Remarks, envelope},
    options, output,
};
use crate::api::gateway::observability;
use crate::{
    api::{
        Findings, View,
        gateway::{self, KUBE_OVN, V1, V2, v1, v2::Gateway},
        views::KubeOvnGateway,
    },
    egress::admit,
    input::{self, Document},
};

/// Convert gateways between Postern's versions, or from kube-ovn's
///
/// A gateway of kubeovn.io/v1 becomes a new manifest, and whatever cannot move is named on standard error. Other kinds pass through. Comments are not kept.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern convert --to v2 gateway.yaml
  kubectl get vpc-egress-gateways.kubeovn.io -A -o yaml | postern convert --to v2 -")]
pub struct Args {
    #[command(flatten)]
    files: options::Files,
    /// The version of postern.dev to write
    #[arg(long, value_enum, value_name = "VERSION")]
    to: Version,
    /// YAML documents, or one JSON List
    #[arg(long, short, value_enum, default_value_t = Format::Yaml, value_name = "FORMAT")]
    output: Format,
    /// Print nothing and fail if there is a warning
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Version {
    #[value(alias = V1)]
    V1,
    #[value(alias = V2)]
    V2,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn run(args: &Args) -> anyhow::Result<bool> {
    let version = match args.to {
        Version::V1 => V1,
        Version::V2 => V2,
    };
    let (mut remarks, mut objects) = (Remarks::default(), Vec::new());
    for document in args.files.read()? {
        let (object, findings) = convert(&document, version)?;
        remarks.add(&document, &input::key(&object), findings);
        objects.push(object);
    }
    remarks.show_aside();
    if !remarks.pass(args.strict) {
        return Ok(false);
    }
    super::output::print(&match args.output {
        Format::Yaml => objects.iter().map(output::yaml).collect::<Result<Vec<_>, _>>()?.join("---\n"),
        Format::Json => output::json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?,
    })?;
    Ok(true)
}

fn convert(document: &Document, version: &str) -> anyhow::Result<(Value, Findings)> {
    let groups = [Gateway::KIND.group, KubeOvnGateway::KIND.group];
    if document.kind() != Gateway::KIND.name || !groups.contains(&document.group()) {
        return Ok((document.value.clone(), envelope::near_miss(document)));
    }
    let mut object = document.pruned();
    let mut findings = envelope::check(document, &object);
    let migrates = document.api_version() == KUBE_OVN;
    if migrates {
        object = migrate(object, &mut findings);
    }
    findings.extend(admit::schema_errors(&object));
    // v1 has no way to say "the gateway's own namespace" but by its name. A stored gateway means every namespace.
    if document.api_version() == V2 && version == V1 && !findings.has_errors() && object["metadata"]["uid"].is_null() {
        let namespace = input::key(&object).namespace;
        if !admit::namespace_selectors::fill(&mut object["spec"], None, &namespace) {
            let message =
                "is needed, as a pods source without a namespaceSelector means every namespace in v1; set either";
            findings.error("metadata.namespace", message);
        }
    }
    if findings.has_errors() {
        return Ok((object, findings));
    }
    if migrates {
        object = gateway::convert(object, V2)?;
        json_patch::merge(&mut object, &json!({"spec": {"precedence": null}}));
    }
    let mut object = gateway::convert(object, version)?;
    if let Some(Value::Object(spec)) = object.get_mut("spec") {
        spec.retain(|name, field| !["internal", "workload"].contains(&name.as_str()) || *field != json!({}));
    }
    Ok((object, findings))
}

/// Makes a new manifest of Postern's v1 from one of kube-ovn's gateways, which may be a stored one.
fn migrate(mut old: Value, findings: &mut Findings) -> Value {
    let mut metadata = old["metadata"].take().as_object().cloned().unwrap_or_default();
    if metadata.contains_key("ownerReferences") {
        findings.warn("metadata.ownerReferences", "left out; make the owner create Postern's gateway in its place");
    }
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    let kept = ["name", "generateName", "namespace", "labels", "annotations"];
    metadata.retain(|name, field| kept.contains(&name.as_str()) && *field != json!({}));

    let mut spec = old.get_mut("spec").map_or_else(|| json!({}), Value::take);
    if let Value::Object(spec) = &mut spec {
        let mut take = |field: &str| spec.remove(field).filter(|value| *value != "" && *value != json!({}));
        for (field, feature) in v1::UNSUPPORTED.into_iter().zip(["EVPN"]) {
            if take(field).is_some() {
                let fix = "keep this gateway on kube-ovn if you need it";
                findings.warn(format!("spec.{field}"), format!("left out, because Postern has no {feature}; {fix}"));
            }
        }
        if take("image").is_some() {
            findings.warn("spec.image", "left out, because gateway pods run Postern's own image and not kube-ovn's");
        }
        if let Some(all) = spec.remove(observability::FIELD) {
            for (field, why) in observability::ignored(&all) {
                findings.warn(format!("spec.{field}"), format!("left out: {why}"));
            }
            let kept = observability::join(observability::split(all).0.as_ref(), None);
            spec.extend(kept.map(|it| (observability::FIELD.into(), it)));
        }
        for field in ["internalIPs", "externalIPs"] {
            if spec.get(field).is_some_and(|addresses| *addresses != json!([])) {
                let message = "kube-ovn's gateway holds these addresses; hand them over as the migration guide says";
                findings.warn(format!("spec.{field}"), message);
            }
        }
    }
    json!({"apiVersion": V1, "kind": Gateway::KIND.name, "metadata": metadata, "spec": spec})
}
