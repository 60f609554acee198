//! Which routes Postern has made or adopted. Neutron's routes have no labels, so a `ConfigMap` lists them.
//!
//! The controller makes it, and not the chart, so that it is still there for `postern cleanup` after an uninstall.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{api::Key, runtime::MANAGER};

const LABEL: &str = "postern.dev/cloud-routes";

/// Each as its destination and its next hop.
pub type Routes = BTreeSet<(IpNet, IpAddr)>;

/// Its key is the router's id, and each line of the value is `DESTINATION via NEXTHOP`.
pub struct Record {
    api: Api<ConfigMap>,
    pub key: Key,
}

impl Record {
    pub fn name(release: &str) -> String {
        format!("{release}-routes")
    }

    pub fn new(client: &Client, key: Key) -> Self {
        Self { api: Api::namespaced(client.clone(), &key.namespace), key }
    }

    /// Those of every release, each with its routers.
    pub async fn all(client: &Client) -> kube::Result<Vec<(Self, Vec<String>)>> {
        let maps = Api::<ConfigMap>::all(client.clone()).list(&ListParams::default().labels(LABEL)).await?;
        let open = |ConfigMap { metadata, data, .. }| {
            let key = Key::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
            (Self::new(client, key), data.unwrap_or_default().into_keys().collect())
        };
        Ok(maps.into_iter().map(open).collect())
    }

    pub async fn read(&self, router: &str) -> kube::Result<Routes> {
        let text = self.api.get_opt(&self.key.name).await?.and_then(|map| map.data?.remove(router)).unwrap_or_default();
        let parse = |(net, hop): (&str, &str)| net.trim().parse().ok().zip(hop.trim().parse().ok());
        Ok(text.lines().filter_map(|line| parse(line.split_once(" via ")?)).collect())
    }

    pub async fn write(&self, router: &str, ours: &Routes) -> kube::Result<()> {
        let lines: Vec<_> = ours.iter().map(|(net, hop)| format!("{net} via {hop}")).collect();
        let metadata = json!({"name": self.key.name, "labels": {LABEL: "record"}});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {router: lines.join("\n")}});
        self.api.patch(&self.key.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(map)).await.map(drop)
    }

    pub async fn delete(&self) -> kube::Result<()> {
        self.api.delete(&self.key.name, &DeleteParams::default()).await.map(drop)
    }
}
