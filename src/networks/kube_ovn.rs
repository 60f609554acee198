//! Whether kube-ovn, on a database that it shares, would delete the rows of Networks.

use std::time::Duration;

use kube::{Client, api::ListParams};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    api::{View, views::Deployment},
    runtime,
};

pub const CONTROLLER: &str = "kube-ovn-controller";
pub const SWEEP: &str = "kube-ovn uses this database, and deletes switches, routers and ports that it did not make; set \
                         modules.networks.northbound to a database of their own, or run kube-ovn-controller with \
                         --enable-external-vpc=true";
const POLL: Duration = Duration::from_secs(10);

pub fn spares_other_rows(deployment: &Value) -> bool {
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let words = ["command", "args"].into_iter().filter_map(|list| container[list].as_array()).flatten();
    let value = words.rev().find_map(|word| word.as_str()?.strip_prefix("--enable-external-vpc"));
    matches!(value, Some("" | "=true"))
}

/// Keeps `spares` current. It is `None` until the API server has answered.
///
/// This asks and does not watch, because the process has one watch for each kind, and that of Deployments is limited to
/// gateways'.
pub(super) async fn follow(client: Client, spares: watch::Sender<Option<bool>>) {
    let (api, by_name) = (runtime::api(&client, Deployment::KIND, None), format!("metadata.name={CONTROLLER}"));
    loop {
        match tokio::time::timeout(POLL, api.list(&ListParams::default().fields(&by_name))).await {
            Ok(Ok(found)) => {
                let now = Some(found.iter().any(|deployment| spares_other_rows(&json!(deployment))));
                spares.send_if_modified(|before| std::mem::replace(before, now) != now);
            }
            Ok(Err(error)) => tracing::warn!(error = runtime::describe_error(error), "cannot look for {CONTROLLER}"),
            Err(_) => {}
        }
        tokio::time::sleep(POLL).await;
    }
}
