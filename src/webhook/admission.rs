//! The `AdmissionReview` envelope: a body becomes a [`Request`], and findings or edits become the answer.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{
    api::authentication::v1::UserInfo,
    apimachinery::pkg::apis::meta::v1::{Status, StatusCause, StatusDetails},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Admission, Operation, Request,
    answer::Answer,
    budget::{Charge, parsed_size},
    limits,
    refusal::Refusal,
};
use crate::api::{Finding, Severity};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Review {
    api_version: String,
    request: WireRequest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct WireRequest {
    uid: String,
    operation: Operation,
    resource: Resource,
    sub_resource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    user_info: Option<UserInfo>,
    #[serde(default, deserialize_with = "super::object::slim")]
    object: Value,
    #[serde(default, deserialize_with = "super::object::slim")]
    old_object: Value,
    dry_run: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Resource {
    #[serde(default)]
    group: String,
    version: String,
    #[serde(rename = "resource")]
    plural: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

pub(super) async fn validate(rules: &dyn Admission, body: Vec<u8>, mut charge: Charge) -> Result<Answer, Refusal> {
    charge.set(body.len() + parsed_size(&body))?;
    let (uid, request) = parse(&body)?;
    drop(body);
    verdict(uid, &request, &rules.validate(&request).await, charge)
}

fn verdict(uid: String, request: &Request, findings: &[Finding], charge: Charge) -> Result<Answer, Refusal> {
    let (errors, warnings): (Vec<_>, Vec<_>) = findings.iter().partition(|found| found.severity == Severity::Error);
    let allowed = errors.is_empty();
    let status = (!allowed).then(|| denial(request, &errors));
    let response = Response { uid, allowed, status, warnings: warning_lines(&warnings), ..Response::default() };
    answer(if allowed { "allowed" } else { "denied" }, response, charge)
}

pub(super) async fn mutate(rules: &dyn Admission, body: Vec<u8>, mut charge: Charge) -> Result<Answer, Refusal> {
    charge.set(body.len() + 2 * parsed_size(&body))?;
    let (uid, mut request) = parse(&body)?;
    drop(body);
    let mut response = Response { uid, allowed: true, ..Response::default() };
    if request.object.is_object() {
        let mut object = request.object.clone();
        rules.mutate(&request, &mut object);
        rules.complete(&request, &mut object).await;
        if object != request.object {
            let patch = serde_json::to_vec(&json_patch::diff(&request.object, &object)).map_err(Refusal::internal)?;
            response.patch_type = Some("JSONPatch");
            response.patch = Some(STANDARD.encode(patch));
        }
        request.object = object;
        let findings = rules.screen(&request).await;
        if findings.has_errors() {
            return verdict(response.uid, &request, &findings, charge);
        }
        response.warnings = warning_lines(&rules.forewarn(&request).await.errors().collect::<Vec<_>>());
    }
    answer(if response.patch.is_some() { "patched" } else { "allowed" }, response, charge)
}

fn parse(body: &[u8]) -> Result<(String, Request), Refusal> {
    let Review { api_version, request } =
        serde_json::from_slice(body).map_err(|error| Refusal::malformed(KIND, error))?;
    if api_version != API_VERSION {
        return Err(Refusal::malformed(KIND, format_args!("apiVersion must be {API_VERSION}")));
    }
    let parsed = Request {
        operation: request.operation,
        group: request.resource.group,
        version: request.resource.version,
        resource: request.resource.plural,
        sub_resource: request.sub_resource.filter(|name| !name.is_empty()),
        namespace: request.namespace.unwrap_or_default(),
        name: request.name.unwrap_or_default(),
        user: request.user_info.unwrap_or_default(),
        object: request.object,
        old_object: request.old_object,
        dry_run: request.dry_run.unwrap_or_default(),
    };
    Ok((request.uid, parsed))
}

fn answer(result: &'static str, response: Response, charge: Charge) -> Result<Answer, Refusal> {
    let reply = Reply { api_version: API_VERSION, kind: KIND, response };
    Answer::new(result, serde_json::to_vec(&reply).map_err(Refusal::internal)?, charge)
}

/// kubectl prints the causes of an `Invalid` status and not its message; most other clients print only the message.
fn denial(request: &Request, errors: &[&Finding]) -> Status {
    let cause = |field: &str, message: String| StatusCause {
        field: Some(field.to_owned()),
        message: Some(message),
        reason: Some("FieldValueInvalid".to_owned()),
    };
    let (listed, rest) = errors.split_at(errors.len().min(limits::FINDINGS));
    let mut causes: Vec<_> = listed.iter().map(|error| cause(&error.field, error.message.clone())).collect();
    let mut lines: Vec<_> = listed.iter().map(ToString::to_string).collect();
    if let Some(next) = rest.first() {
        let more = format!("{} more problems, from this field on, are not listed", rest.len());
        lines.push(format!("{}: {more}", next.field));
        causes.push(cause(&next.field, more));
    }
    let message = match lines.as_slice() {
        [only] => only.clone(),
        _ => format!("{} problems:\n* {}", errors.len(), lines.join("\n* ")),
    };
    let details = StatusDetails {
        group: Some(request.group.clone()),
        kind: Some(request.object.get("kind").and_then(Value::as_str).unwrap_or(&request.resource).to_owned()),
        name: Some(request.name.clone()),
        causes: Some(causes),
        ..StatusDetails::default()
    };
    Status {
        status: Some("Failure".to_owned()),
        code: Some(422),
        reason: Some("Invalid".to_owned()),
        message: Some(message),
        details: Some(details),
        ..Status::default()
    }
}

fn warning_lines(warnings: &[&Finding]) -> Vec<String> {
    let (mut lines, mut room) = (Vec::new(), limits::WARNING_CHARACTERS);
    for warning in warnings.iter().take(limits::FINDINGS) {
        // Warnings travel in HTTP headers, and the API server drops one that holds a control character.
        let line = warning.to_string().replace(char::is_control, " ");
        let Some(left) = room.checked_sub(line.chars().count()) else { break };
        room = left;
        lines.push(line);
    }
    if lines.len() < warnings.len() {
        lines.push(format!("{} more warnings are not listed; `postern check` lists all", warnings.len() - lines.len()));
    }
    lines
}
