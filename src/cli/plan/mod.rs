//! `postern plan`

mod assume;
pub mod change;
mod gateways;
mod networks;
mod section;

use std::{collections::BTreeMap, fmt};

use anyhow::bail;
use serde::Serialize;

use self::{
    gateways::{Comparison, Move, State},
    section::Section,
};
use super::{
    check::DryRun,
    options,
    output::{self, Output},
    settings::{Controller, Settings},
};
use crate::{
    api::{Key, View, gateway::v2::Gateway, views::KubeOvnGateway},
    egress::{ADMISSION_INPUTS, PLANNING_INPUTS, explain::InferredOvn},
    input,
};

/// Show the Deployment and OVN rows that manifests would result in, and write nothing
///
/// With --cluster, shows only the difference from what is there, and the pods that would change exit. Exits as
/// `postern check` does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern plan examples/network.yaml examples/failover.yaml
  postern plan -o yaml manifests/
  postern plan --cluster gateway.yaml")]
pub struct Args {
    #[command(flatten)]
    files: options::Files,
    /// Compare with the cluster, and with OVN itself if --ovn-northbound is given
    #[arg(long)]
    cluster: bool,
    /// The namespace of objects that name none
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kube: options::Kube,
    #[command(flatten)]
    ovn: options::Ovn,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Serialize)]
struct Plan {
    items: Vec<Section>,
    pods: Vec<Move>,
    notes: Vec<String>,
    /// Whether there was no object to plan, as opposed to none that would change.
    #[serde(skip)]
    vacuous: bool,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let documents = args.files.read()?;
    let client = if args.cluster { Some(args.kube.client().await?) } else { None };
    let namespace = args.namespace.as_deref().or(client.as_ref().map(kube::Client::default_namespace));
    let namespace = namespace.unwrap_or("default");
    let loaders = [ADMISSION_INPUTS, PLANNING_INPUTS].concat();
    let mut dry_run = DryRun::new(&documents, namespace, &loaders);
    let (mut inferred, mut controller, mut ovn) = (InferredOvn::default(), None, None);
    if let Some(client) = &client {
        dry_run.start_from(client, |object| inferred.see(object)).await?;
        if !dry_run.cluster.gateways.synced || !dry_run.cluster.deployments.synced {
            bail!("{}; a plan against the cluster needs them", dry_run.notes.join("; "));
        }
        inferred.add_gateways(&dry_run.cluster);
        controller = Controller::find(client).await.unwrap_or_default();
        ovn = args.ovn.read(&args.kube).await?;
    }
    let mut config = args.settings.resolve(controller.as_ref());
    if config.agent.image.is_empty() {
        config.agent.image = "<agent.image>".into();
    }
    if client.is_none() {
        dry_run.start_empty(&config.admit);
    }
    let northbound = ovn.as_ref().map(crate::ovn::Ovn::read);
    let before = State::new(&config, &dry_run.cluster, &inferred, northbound.as_deref());
    let router =
        controller.as_ref().and_then(|it| it.settings("networks")).map(|it: crate::networks::Settings| it.router);
    let networks = networks::Before::new(&dry_run.cluster, router.as_deref());
    let outcome = dry_run.apply(&config.admit);
    outcome.remarks.show_aside();
    if !outcome.remarks.pass(false) {
        return Ok(false);
    }
    let DryRun { mut cluster, mut notes, .. } = dry_run;
    let keys = |kind| outcome.judged.iter().filter(move |(of, _)| *of == kind).map(|(_, object)| input::key(object));
    let named = Vec::from_iter(keys(Gateway::KIND).collect::<std::collections::BTreeSet<_>>());
    if client.is_none() && !named.is_empty() {
        let guesses = assume::complete(&mut cluster, &mut inferred, &config, &documents, namespace)?;
        notes.extend(guesses.into_iter().map(|guess| format!("assumed that {guess}")));
    }
    if named.iter().any(|key| cluster.gateways.get(key).is_some_and(|gateway| gateway.status.is_none())) {
        notes.push("replicas that do not run yet are shown with example addresses, unless the spec lists them".into());
    }
    if keys(KubeOvnGateway::KIND).next().is_some() {
        notes.push("kube-ovn runs the gateways of kubeovn.io; pass them through `postern convert` to plan them".into());
    }
    let after = State::new(&config, &cluster, &inferred, northbound.as_deref());
    let (ovn, authentic) = (northbound.as_deref(), controller.as_ref().is_some_and(|it| it.published.is_some()));
    let comparison =
        Comparison { before: &before, after: &after, cluster: &cluster, inferred: &inferred, ovn, authentic };
    let mut items = comparison.sections(&named, assume::held(&cluster, &inferred, ovn));
    items.extend(keys(crate::api::views::Network::KIND).map(|key| networks.section(&key, &cluster)));
    let vacuous = items.is_empty();
    items.retain(|section| !section.changes.is_empty() || !section.obstacles.is_empty());
    let pods = comparison.moves();
    if !pods.is_empty() {
        notes.push(
            "a pod's open connections are reset when its exit changes, as the other end sees a new address".into(),
        );
    }
    let plan = Plan { items, pods, notes, vacuous };
    args.output.print(&plan, || plan.to_string())?;
    Ok(true)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Section { kind, namespace, name, obstacles, changes, .. } in &self.items {
            writeln!(f, "{kind} {}", Key::new(namespace, name))?;
            obstacles.iter().try_for_each(|obstacle| writeln!(f, "  ! {obstacle}"))?;
            changes.iter().try_for_each(|change| change.fmt(f))?;
            writeln!(f)?;
        }
        let mut groups: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
        for Move { pod, from, to } in &self.pods {
            groups.entry((from, to)).or_default().push(pod);
        }
        for ((from, to), pods) in groups {
            let count = output::counted(pods.len(), "pod");
            writeln!(f, "{count} would change exit: {}\n  now:  {from}\n  then: {to}\n", output::some_of(&pods))?;
        }
        if self.items.is_empty() && self.pods.is_empty() {
            let nothing = "Nothing to plan: the input has no postern.dev gateway and no Network.";
            writeln!(f, "{}", if self.vacuous { nothing } else { "No changes." })?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
