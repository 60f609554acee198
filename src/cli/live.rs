//! Reads a cluster once, with the rights of whoever runs the command.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::{Client, api::ListParams};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{Cluster, Filter, Kind, KindLoader, View, views::Pod},
    input, runtime,
};

const PAGE: u32 = 500;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);

/// Fills a kind's table, and shows `each` every object as the API server has it.
pub async fn fill(
    client: &Client,
    loader: &KindLoader,
    cluster: &mut Cluster,
    mut each: impl FnMut(Value),
) -> Listed<()> {
    let put = |object| {
        store(loader, &object, cluster);
        each(object);
    };
    // The controller reads only the API server's endpoints, and `explain` reads those of every Service.
    let label = if let Filter::Labelled(label) = loader.filter { Some(label) } else { None };
    visit(client, loader.kind, None, labelled(label), put).await?;
    (loader.table_mut)(cluster).set_synced();
    Ok(())
}

pub fn store(loader: &KindLoader, object: &Value, cluster: &mut Cluster) {
    (loader.table_mut)(cluster)
        .store(input::key(object), (loader.decode_value)(object).map_err(|error| error.to_string()));
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("you may not list {0}; ask for that right")]
    Forbidden(String),
    #[error("{0:#}")]
    Other(anyhow::Error),
}

pub type Listed<T> = Result<T, Failure>;

/// For what is not worth failing for: what may not be read counts as absent.
pub fn or_nothing<T: Default>(listed: Listed<T>) -> Listed<T> {
    match listed {
        Err(Failure::Forbidden(_)) => Ok(T::default()),
        other => other,
    }
}

/// The objects of a kind. One that the cluster does not serve has none.
pub async fn list(client: &Client, kind: Kind, namespace: Option<&str>, labels: Option<&str>) -> Listed<Vec<Value>> {
    let mut objects = Vec::new();
    visit(client, kind, namespace, labelled(labels), |object| objects.push(object)).await?;
    Ok(objects)
}

/// An object of this name, in whichever namespace.
pub async fn named(client: &Client, kind: Kind, name: &str) -> Listed<Option<Value>> {
    Ok(with_fields(client, kind, None, &format!("metadata.name={name}")).await?.pop())
}

/// The pods with Postern's scheduling gate, each with its UID and its object.
pub async fn held_pods(client: &Client, namespace: Option<&str>) -> Listed<Vec<(String, Value)>> {
    let mut held = Vec::new();
    for object in with_fields(client, Pod::KIND, namespace, "spec.nodeName=").await? {
        let pod = Pod::deserialize(&object).with_context(|| format!("cannot read pod {}", input::key(&object)));
        held.extend(pod.map_err(Failure::Other)?.held().map(|it| (it.uid.clone(), object)));
    }
    Ok(held)
}

/// The objects that a field selector matches.
pub async fn with_fields(client: &Client, kind: Kind, namespace: Option<&str>, selector: &str) -> Listed<Vec<Value>> {
    let mut objects = Vec::new();
    visit(client, kind, namespace, ListParams::default().fields(selector), |object| objects.push(object)).await?;
    Ok(objects)
}

/// Whether the cluster has a kind. Every user may ask that.
pub async fn serves(client: &Client, kind: Kind) -> anyhow::Result<bool> {
    if kind.group.is_empty() {
        return Ok(true);
    }
    match with_timeout(client.list_api_group_resources(&kind.api_version())).await? {
        Ok(served) => Ok(served.resources.iter().any(|resource| resource.name == kind.plural)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        Err(error) => Err(anyhow!("cannot ask the cluster for its kinds: {}", runtime::describe_error(error))),
    }
}

/// The client has no timeout of its own.
pub async fn with_timeout<T>(call: impl Future<Output = T>) -> anyhow::Result<T> {
    tokio::time::timeout(LIST_TIMEOUT, call).await.context("the API server did not answer")
}

fn labelled(labels: Option<&str>) -> ListParams {
    ListParams { label_selector: labels.map(Into::into), ..ListParams::default() }
}

async fn visit(
    client: &Client,
    kind: Kind,
    namespace: Option<&str>,
    params: ListParams,
    mut each: impl FnMut(Value),
) -> Listed<()> {
    let api = runtime::api(client, kind, namespace);
    let mut params = params.limit(PAGE);
    let failed = |error: anyhow::Error| Failure::Other(error.context(format!("cannot list {}", kind.resource())));
    loop {
        let page = match with_timeout(api.list(&params)).await.map_err(failed)? {
            Ok(page) => page,
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
            Err(kube::Error::Api(status)) if status.code == 403 => return Err(Failure::Forbidden(kind.resource())),
            Err(error) => return Err(failed(anyhow!(runtime::describe_error(error)))),
        };
        for object in page.items {
            let mut object = json!(object);
            (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name.into());
            each(object);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
