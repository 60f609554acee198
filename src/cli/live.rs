//! Reads a cluster once, with the rights of whoever runs the command.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::{Client, api::ListParams};
use serde_json::{Value, json};

use crate::{
    api::{Cluster, Kind, View},
    input, runtime,
};

const PAGE: u32 = 500;
const PATIENCE: Duration = Duration::from_secs(30);

/// One of the cluster's tables, for lists of tables of different types.
#[derive(Clone, Copy)]
pub struct Shelf {
    pub kind: Kind,
    pub namespaced: bool,
    /// Only objects with this label are read.
    label: Option<&'static str>,
    pub set_whole: fn(&mut Cluster),
    put: fn(&mut Cluster, &Value),
}

impl Shelf {
    pub const fn global<T: View>() -> Self {
        Self {
            kind: T::KIND,
            namespaced: false,
            label: None,
            set_whole: |cluster| T::table_mut(cluster).whole = true,
            put: |cluster, object| match T::deserialize(object) {
                Ok(view) => T::table_mut(cluster).insert(input::key(object), view),
                Err(error) => drop(T::table_mut(cluster).undecodable.insert(input::key(object), error.to_string())),
            },
        }
    }

    pub const fn namespaced<T: View>() -> Self {
        Self { namespaced: true, ..Self::global::<T>() }
    }

    pub const fn labelled<T: View>(label: &'static str) -> Self {
        Self { label: Some(label), ..Self::namespaced::<T>() }
    }

    /// Fills the table, and shows `each` every object as the API server has it.
    pub async fn fill(&self, client: &Client, cluster: &mut Cluster, mut each: impl FnMut(Value)) -> Listed<()> {
        let put = |object| {
            (self.put)(cluster, &object);
            each(object);
        };
        visit(client, self.kind, None, labelled(self.label), put).await?;
        (self.set_whole)(cluster);
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("you may not list {0}; ask for that right")]
    Forbidden(String),
    #[error("{0:#}")]
    Other(anyhow::Error),
}

pub type Listed<T> = Result<T, Failure>;

/// The objects of a kind. One that the cluster does not serve has none.
pub async fn list(client: &Client, kind: Kind, namespace: Option<&str>, labels: Option<&str>) -> Listed<Vec<Value>> {
    let mut objects = Vec::new();
    visit(client, kind, namespace, labelled(labels), |object| objects.push(object)).await?;
    Ok(objects)
}

/// An object of this name, in whichever namespace.
pub async fn named(client: &Client, kind: Kind, name: &str) -> Listed<Option<Value>> {
    let (params, mut found) = (ListParams::default().fields(&format!("metadata.name={name}")), None);
    visit(client, kind, None, params, |object| found = Some(object)).await?;
    Ok(found)
}

/// Whether the cluster has a kind. Every user may ask that.
pub async fn serves(client: &Client, kind: Kind) -> anyhow::Result<bool> {
    if kind.group.is_empty() {
        return Ok(true);
    }
    match patiently(client.list_api_group_resources(&kind.api_version())).await? {
        Ok(served) => Ok(served.resources.iter().any(|resource| resource.name == kind.plural)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        Err(error) => Err(anyhow!("cannot ask the cluster for its kinds: {}", runtime::explain(error))),
    }
}

/// The client has no timeout of its own.
pub async fn patiently<T>(call: impl Future<Output = T>) -> anyhow::Result<T> {
    tokio::time::timeout(PATIENCE, call).await.context("the API server did not answer")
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
        let page = match patiently(api.list(&params)).await.map_err(failed)? {
            Ok(page) => page,
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
            Err(kube::Error::Api(status)) if status.code == 403 => return Err(Failure::Forbidden(kind.resource())),
            Err(error) => return Err(failed(anyhow!(runtime::explain(error)))),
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
