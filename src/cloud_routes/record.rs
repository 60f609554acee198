//! Which routes Postern has made or adopted. Neutron's routes have no labels, so a `ConfigMap` lists them.
//!
//! The controller makes it, and not the chart, so that it is still there for `postern cleanup` after an uninstall.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{api::Key, runtime::MANAGER};

const LABEL: &str = "postern.dev/cloud-routes";
const WITHOUT_PAIRS: &str = "without address pairs";

/// Each as its destination and its next hop.
pub type Routes = BTreeSet<(IpNet, IpAddr)>;

/// What is on record for one router.
#[derive(Default)]
pub struct Recorded {
    pub routes: Routes,
    /// Whether the module has address pairs turned off, so that those of its routes are someone else's.
    pub without_pairs: bool,
}

impl Recorded {
    fn parse(text: &str) -> Self {
        let parse = |(net, hop): (&str, &str)| net.trim().parse().ok().zip(hop.trim().parse().ok());
        let routes = text.lines().filter_map(|line| parse(line.split_once(" via ")?)).collect();
        Self { routes, without_pairs: text.lines().any(|line| line == WITHOUT_PAIRS) }
    }
}

/// Its key is the router's id, and each line of the value is `DESTINATION via NEXTHOP`, or [`WITHOUT_PAIRS`].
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
    pub async fn all(client: &Client) -> kube::Result<Vec<(Self, BTreeMap<String, Recorded>)>> {
        let maps = Api::<ConfigMap>::all(client.clone()).list(&ListParams::default().labels(LABEL)).await?;
        let open = |ConfigMap { metadata, data, .. }| {
            let key = Key::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
            (
                Self::new(client, key),
                data.into_iter().flatten().map(|(id, text)| (id, Recorded::parse(&text))).collect(),
            )
        };
        Ok(maps.into_iter().map(open).collect())
    }

    pub async fn read(&self, router: &str) -> kube::Result<Recorded> {
        let text = self.api.get_opt(&self.key.name).await?.and_then(|map| map.data?.remove(router));
        Ok(Recorded::parse(&text.unwrap_or_default()))
    }

    pub async fn write(&self, router: &str, ours: &Routes, without_pairs: bool) -> kube::Result<()> {
        let mut lines: Vec<_> = ours.iter().map(|(net, hop)| format!("{net} via {hop}")).collect();
        lines.extend(without_pairs.then(|| WITHOUT_PAIRS.into()));
        let metadata = json!({"name": self.key.name, "labels": {LABEL: "record"}});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {router: lines.join("\n")}});
        // With one manager for all routers, this would drop the list of one that the settings named before.
        let params = PatchParams::apply(&format!("{MANAGER}-{router}")).force();
        self.api.patch(&self.key.name, &params, &Patch::Apply(map)).await.map(drop)
    }

    pub async fn forget(&self, router: &str) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"data": {router: null}}));
        self.api.patch(&self.key.name, &PatchParams::default(), &patch).await.map(drop)
    }

    pub async fn delete(&self) -> kube::Result<()> {
        self.api.delete(&self.key.name, &DeleteParams::default()).await.map(drop)
    }
}
