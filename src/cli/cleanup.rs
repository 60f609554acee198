//! `postern cleanup`

use std::time::Duration;

use anyhow::{Context, bail};
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;

use super::{
    live,
    modules::{HubArgs, Module, ModuleArgs},
    options,
};
use crate::{
    api::{
        ApiWrite, Key, View,
        gateway::{FINALIZER, ROUTED, v2::Gateway},
        views::Pod,
    },
    input,
    ovn::{Ovn, OvnView, Owner, Rows, Transaction},
    runtime,
};

const API_TIMEOUT: Duration = Duration::from_secs(10);
/// How often to start over when someone else changes the same rows.
const ATTEMPTS: usize = 5;

/// Remove gateways' OVN rows and finalizers, so that their pods leave by the normal exit again
///
/// It needs no controller, and one that runs puts everything back: scale it to zero first, or annotate the gateway with
/// postern.dev/paused. Gateways and their Deployments stay. With --all, held pods start too.
///
/// With --module it removes what that module has written, and leaves its users' own objects.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern cleanup --dry-run --all
  postern cleanup --ovn-northbound 'tcp:[10.0.0.1]:6641' shop/payments
  postern cleanup --held-pods
  postern cleanup --module cloud-routes --cloud-config cloud.conf --all")]
pub struct Args {
    /// One gateway, or one object of another module, which need not exist any more
    #[arg(value_name = "NAMESPACE/NAME", required_unless_present_any = ["all", "held_pods"], value_parser = namespaced)]
    gateway: Option<Key>,
    /// Every one
    #[arg(long, conflicts_with = "gateway")]
    all: bool,
    /// Only let the pods start that Postern holds, routed or not. This needs no access to OVN
    #[arg(long, conflicts_with_all = ["gateway", "all", "module"])]
    held_pods: bool,
    /// Say what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    ovn: options::Ovn,
    #[command(flatten)]
    kube: options::Kube,
    #[command(flatten)]
    module: ModuleArgs,
    #[command(flatten)]
    hub: HubArgs,
}

fn namespaced(text: &str) -> Result<Key, &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts.map(|(namespace, name)| Key::new(namespace, name)).ok_or("write it as NAMESPACE/NAME")
}

pub async fn run(Args { gateway, all, held_pods, dry_run, ovn, kube, module, hub }: Args) -> anyhow::Result<()> {
    if module.module != Module::Egress {
        return module.cleanup(&kube.client().await?, gateway.as_ref(), dry_run, (ovn, &hub)).await;
    }
    let chosen = |key: &Key| gateway.as_ref().is_none_or(|gateway| gateway == key);
    let say = |line: &str| super::output::print(&format!("{line}{}\n", if dry_run { " (dry run)" } else { "" }));
    if held_pods {
        return if release_pods(&kube, dry_run, &say).await? == 0 { say("no pod is held") } else { Ok(()) };
    }
    // Rows go first, so that traffic comes back even while the API server is down.
    let rows = remove_rows(&Ovn::connect(ovn.config(kube.client()).await?), &chosen, dry_run).await?;
    rows.iter().try_for_each(|line| say(line))?;
    let finalizers = tokio::time::timeout(API_TIMEOUT * 6, remove_finalizers(&kube, &chosen, dry_run, &say)).await;
    let finalizers = finalizers.context("the API server did not answer").flatten();
    let finalizers = finalizers.context("OVN is done, but finalizers may remain; run this again")?;
    let pods = if all { release_pods(&kube, dry_run, &say).await? } else { 0 };
    if rows.len() + finalizers + pods == 0 {
        say(&gateway.as_ref().map_or("nothing to remove".into(), |key| format!("{key} has no rows and no finalizer")))?;
    }
    Ok(())
}

async fn remove_rows(ovn: &Ovn, chosen: &impl Fn(&Key) -> bool, dry_run: bool) -> anyhow::Result<Vec<String>> {
    options::reach(ovn).await?;
    for _ in 0..ATTEMPTS {
        let mut transaction = Transaction::default();
        {
            let northbound = ovn.read();
            for key in northbound.owners().iter().filter(|key| chosen(key)) {
                transaction.converge(&northbound, &Owner { key: key.clone(), uid: String::new() }, &Rows::default())?;
            }
        }
        let lines = transaction.describe().to_vec();
        if dry_run || lines.is_empty() {
            return Ok(lines);
        }
        match ovn.commit_unlocked(transaction).await {
            Err(error) if error.is_conflict() => {}
            result => return Ok(result.map(|()| lines)?),
        }
    }
    bail!("another client keeps writing these rows; if it is Postern's controller, scale that to zero first")
}

async fn remove_finalizers(
    kube: &options::Kube,
    chosen: &impl Fn(&Key) -> bool,
    dry_run: bool,
    say: &impl Fn(&str) -> anyhow::Result<()>,
) -> anyhow::Result<usize> {
    let client = kube.client().await?;
    let gateways = match runtime::api(&client, Gateway::KIND, None).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(0),
        result => result.map_err(runtime::describe_error).map_err(anyhow::Error::msg)?,
    };
    let mut removed = 0;
    for gateway in gateways {
        let (metadata, mut conditions) = (gateway.metadata, gateway.data["status"]["conditions"].clone());
        let key = Key::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let index = metadata.finalizers.iter().flatten().position(|finalizer| finalizer == FINALIZER);
        let Some(at) = index.filter(|_| chosen(&key)).map(|index| format!("/metadata/finalizers/{index}")) else {
            continue;
        };
        if !dry_run {
            let patch = json!([{"op": "test", "path": at, "value": FINALIZER}, {"op": "remove", "path": at}]);
            let patch = Patch::<()>::Json(serde_json::from_value(patch)?);
            let api = runtime::api(&client, Gateway::KIND, Some(&key.namespace));
            // No controller may be there to take back that it is Ready.
            for ready in conditions.as_array_mut().into_iter().flatten().filter(|it| it["type"] == "Ready") {
                let message = "`postern cleanup` has removed its rows from OVN";
                json_patch::merge(ready, &json!({"status": "False", "reason": "CleanedUp", "message": message}));
            }
            let status = Patch::Merge(json!({"status": {"ready": false, "conditions": conditions}}));
            let params = PatchParams::default();
            let marked = api.patch_status(&key.name, &params, &status).await;
            if let Err(error) = api.patch(&key.name, &params, &patch).await.and(marked) {
                bail!("cannot patch {key}: {}", runtime::describe_error(error));
            }
        }
        say(&format!("{key}: remove the finalizer"))?;
        removed += 1;
    }
    Ok(removed)
}

async fn release_pods(
    kube: &options::Kube,
    dry_run: bool,
    say: &impl Fn(&str) -> anyhow::Result<()>,
) -> anyhow::Result<usize> {
    let (client, mut released) = (kube.client().await?, 0);
    for (uid, object) in live::held_pods(&client, None).await? {
        let key = input::key(&object);
        if !dry_run {
            let patch = Patch::Strategic(ApiWrite::ungate::<Pod>(&key, &uid, ROUTED).body);
            let api = runtime::api(&client, Pod::KIND, Some(&key.namespace));
            match live::with_timeout(api.patch(&key.name, &PatchParams::default(), &patch)).await? {
                Err(kube::Error::Api(status)) if status.code == 404 => continue,
                Err(error) => bail!("cannot patch pod {key}: {}", runtime::describe_error(error)),
                Ok(_) => {}
            }
        }
        say(&format!("pod {key}: remove the scheduling gate"))?;
        released += 1;
    }
    Ok(released)
}
