//! The request that trades credentials for a Keystone token.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::global::Global;

pub fn request(global: Global) -> Result<Value> {
    let password = global.get("trust-id").and(global.get("trustee-password")).or(global.get("password"));
    let (method, proof) = if let Some(password) = password {
        let mut user = user(global).context("a password needs username or user-id")?;
        user["password"] = password.into();
        ("password", json!({"user": user}))
    } else if let Some(token) = global.get("token") {
        ("token", json!({"id": token}))
    } else if let Some(secret) = global.get("application-credential-secret") {
        ("application_credential", application_credential(global, secret)?)
    } else {
        bail!("there are no credentials; set password, or application-credential-id and application-credential-secret");
    };
    let mut auth = json!({"identity": {"methods": [method], method: proof}});
    // An application credential has its project, and Keystone refuses one that asks for a scope.
    if let Some(scope) = scope(global).filter(|_| method != "application_credential") {
        auth["scope"] = scope;
    }
    Ok(json!({"auth": auth}))
}

fn application_credential(global: Global, secret: &str) -> Result<Value> {
    if let Some(id) = global.get("application-credential-id") {
        return Ok(json!({"id": id, "secret": secret}));
    }
    let (name, user) = global.get("application-credential-name").zip(user(global)).context(
        "application-credential-secret needs application-credential-id, or application-credential-name and a user",
    )?;
    Ok(json!({"name": name, "secret": secret, "user": user}))
}

fn user(global: Global) -> Option<Value> {
    let id = global.get("trust-id").and(global.get("trustee-id")).or(global.get("user-id"));
    let named = || Some(json!({"name": global.get("username")?, "domain": domain(global, ["user-", "", "tenant-"])}));
    id.map(|id| json!({"id": id})).or_else(named)
}

fn scope(global: Global) -> Option<Value> {
    let trust = global.get("trust-id").map(|id| json!({"OS-TRUST:trust": {"id": id}}));
    let by_id = global.get("tenant-id").map(|id| json!({"project": {"id": id}}));
    let domain = domain(global, ["tenant-", "", "user-"]);
    trust.or(by_id).or(global.get("tenant-name").map(|name| json!({"project": {"name": name, "domain": domain}})))
}

/// The domain that the first of these prefixes names.
fn domain(global: Global, prefixes: [&str; 3]) -> Value {
    let mut choices = prefixes.into_iter().flat_map(|prefix| [(prefix, "id"), (prefix, "name")]);
    let named = choices.find_map(|(prefix, key)| Some(json!({key: global.get(&format!("{prefix}domain-{key}"))?})));
    named.unwrap_or_else(|| json!({"id": "default"}))
}
