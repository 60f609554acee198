//! Admission and conversion, through the real API server.

pub mod cases;
mod outage;
mod rules;
pub mod stage;
mod tenancy;
mod updates;
mod versions;

use anyhow::{Result, ensure};
use lab::eventually;
use postern::api::gateway::{CONVERSION, KUBE_OVN, V1, V2, convert};
use serde_json::{Value, json};

use self::{
    cases::{Expected, gateway},
    stage::Stage,
};
use crate::turn;

/// What `kubectl` printed.
#[derive(Debug)]
pub struct Answer {
    pub accepted: bool,
    output: String,
    /// Each as `field: reason`, or else a line of the API server's own.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// Whether the CRD's schema refused it before the validating webhook was asked. `errors` are then what the mutating
    /// one has warned of, if anything.
    pub by_schema: bool,
    /// kube-ovn's CRD has rules of its own, and Postern adds no warning to those.
    pub by_kube_ovns_schema: bool,
}

impl Answer {
    fn accepted(self) -> Result<Self> {
        ensure!(self.accepted, "it was refused: {:#?}", self.errors);
        Ok(self)
    }

    fn object(self) -> Result<Value> {
        Ok(serde_json::from_str(&self.accepted()?.output)?)
    }

    /// Requires exactly these errors, and at least these warnings: other suites' gateways may add some.
    fn says(&self, errors: &[Expected], warnings: &[Expected]) -> Result<()> {
        if self.by_kube_ovns_schema {
            ensure!(!errors.is_empty(), "wanted no error, got {self:#?}");
            return Ok(());
        }
        let refused = self.errors.len() == errors.len() && cases::missing(errors, &self.errors).is_empty();
        ensure!(refused && self.accepted == errors.is_empty(), "wanted the errors {errors:#?}, got {self:#?}");
        ensure!(
            self.by_schema || cases::missing(warnings, &self.warnings).is_empty(),
            "wanted the warnings {warnings:#?}, got {self:#?}"
        );
        Ok(())
    }

    fn refused(&self, errors: &[(&str, &str)]) -> Result<()> {
        self.says(&errors.iter().map(|(field, reason)| ((*field).into(), (*reason).into())).collect::<Vec<_>>(), &[])
    }

    fn warned(&self, field: &str, reason: &str) -> Result<()> {
        self.says(&[], &[(field.into(), reason.into())])
    }
}

/// The name by which `kubectl` knows the gateways of an API version.
fn resource(version: &str) -> &'static str {
    match version {
        V1 => "vpcegressgateways.v1.postern.dev",
        V2 => "vpcegressgateways.v2.postern.dev",
        _ => "vpc-egress-gateways.v1.kubeovn.io",
    }
}

impl Stage {
    /// Runs `kubectl` with space-separated arguments. Unless `input` is null, it is the file to act on.
    fn kubectl(&self, arguments: &str, input: &Value) -> Result<Answer> {
        let last = if input.is_null() { "--namespace=admission" } else { "--filename=-" };
        let arguments: Vec<_> = arguments.split_whitespace().chain([last]).collect();
        let output = self.output(&arguments, &if input.is_null() { String::new() } else { input.to_string() })?;
        let (mut errors, mut warnings) = (Vec::new(), Vec::new());
        for line in String::from_utf8(output.stderr)?.lines() {
            if let Some(warning) = line.strip_prefix("Warning: ") {
                warnings.push(warning.to_owned());
            } else {
                // One cause follows the heading on its line. Several come below it, as a list.
                let cause = line.split_once(" is invalid:").map_or(line, |(_, cause)| cause).trim();
                errors.extend((!cause.is_empty()).then(|| cause.trim_start_matches("* ").to_owned()));
            }
        }
        let words = [": Invalid value: ", ": Required value", ": Unsupported value: ", ": Too long", ": Too many"];
        let by_schema = errors.iter().any(|error| words.iter().any(|word| error.contains(word)));
        if by_schema && !warnings.is_empty() {
            errors = std::mem::take(&mut warnings);
        }
        Ok(Answer {
            accepted: output.status.success(),
            output: String::from_utf8(output.stdout)?,
            errors,
            warnings,
            by_schema,
            by_kube_ovns_schema: by_schema && input["apiVersion"] == KUBE_OVN,
        })
    }

    fn run(&self, arguments: &str) -> Result<Answer> {
        self.kubectl(arguments, &Value::Null)
    }

    fn try_out(&self, manifest: &Value) -> Result<Answer> {
        self.kubectl("create --dry-run=server", manifest)
    }

    /// The request of [`try_out`](Self::try_out), without the discovery and schemas that take most of kubectl's time.
    pub fn post(&self, manifest: &Value) -> Result<Answer> {
        let [version, namespace] =
            [&manifest["apiVersion"], &manifest["metadata"]["namespace"]].map(|it| it.as_str().unwrap_or_default());
        let namespace = if namespace.is_empty() { "default" } else { namespace };
        let plural = resource(version).split('.').next().unwrap_or_default();
        let path = format!("/apis/{version}/namespaces/{namespace}/{plural}?dryRun=All&fieldValidation=Strict");
        self.kubectl(&format!("create --raw {path}"), manifest)
    }

    fn create(&self, manifest: &Value) -> Result<Value> {
        self.kubectl("create --output=json", manifest)?.object()
    }

    fn get(&self, version: &str, name: &str) -> Result<Value> {
        self.run(&format!("get {} {name} --output=json", resource(version)))?.object()
    }

    /// A merge patch, which must hold no space. `name` may be followed by flags.
    fn patch(&self, version: &str, name: &str, patch: &Value) -> Result<Answer> {
        self.run(&format!("patch {} {name} --type=merge --patch={patch}", resource(version)))
    }
}

/// A gateway that starts no pod.
fn idle(version: &str, name: &str, mut patch: Value) -> Value {
    patch["replicas"] = json!(0);
    gateway(version, name, &patch)
}
