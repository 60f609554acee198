//! Keeps the key that a release's replicas share. The webhooks' token, the approvals of gateways and the agents'
//! key derive from it.

use std::time::Duration;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use ring::rand::{SystemRandom, generate};
use serde_json::json;
use tokio::sync::watch;

use super::{MANAGER, Runtime, describe_error};
use crate::api::{
    Cluster, Filter, Key, KindLoader, hash,
    views::{KeySecret, SigningKey},
};

const RETRY: Duration = Duration::from_secs(2);

pub fn name(release: &str) -> String {
    format!("{release}-key")
}

/// The watch is limited to the one Secret, as the rights are. Its name lives as long as the process.
pub fn input(release: &Key) -> KindLoader {
    KindLoader::of::<KeySecret>().only(Filter::Named((release.namespace.clone().leak(), name(&release.name).leak())))
}

/// Runs for ever. It makes the Secret whenever there is none, and sends `token` what the webhooks' paths end with.
pub async fn keep(runtime: Runtime, release: Key, token: watch::Sender<Option<String>>) {
    let (inputs, mut cluster, mut known) = ([input(&release)], Cluster::default(), None);
    runtime.watches.watch(&inputs);
    runtime.watches.until_listed("process", &inputs, None).await;
    let inbox = runtime.store.subscribe(&inputs, &mut cluster);
    loop {
        inbox.update(&mut cluster);
        if let Some(key) = cluster.signing_key() {
            // A path may hold only lower-case letters and digits.
            let derived = Some(hash(&key.sign("webhook token"), 16));
            token.send_if_modified(|token| std::mem::replace(token, derived) != *token);
            known = Some(key.clone());
            inbox.changed().await;
        } else {
            if let Err(error) = create(&runtime, &release, known.clone()).await {
                tracing::warn!(secret = name(&release.name), error, "cannot make the Secret with the replicas' key");
            }
            tokio::time::timeout(RETRY, inbox.changed()).await.ok();
        }
    }
}

/// A deleted Secret gets its `known` key back, so that what was signed stays valid.
async fn create(runtime: &Runtime, release: &Key, known: Option<SigningKey>) -> Result<(), String> {
    let random = generate(&SystemRandom::new()).map_err(|_| "the system gives no random bytes")?;
    let (name, key) = (name(&release.name), known.unwrap_or_else(|| SigningKey::new(random.expose())));
    // RBAC can limit an apply by name. The Secret is immutable, so of two replicas the first wins.
    let mut secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "immutable": true, "data": key});
    secret["data"][SigningKey::FOR_AGENTS] = json!(ByteString(key.sign("agents").into()));
    let api = Api::<Secret>::namespaced(runtime.client.clone(), &release.namespace);
    match tokio::time::timeout(5 * RETRY, api.patch(&name, &PatchParams::apply(MANAGER), &Patch::Apply(secret))).await {
        Ok(result) => result.map(drop).map_err(describe_error),
        Err(_) => Err("the API server did not answer".into()),
    }
}
