//! `postern explain`

mod answer;
mod foreign;
mod ovn_trace;
mod own_namespace;
mod path_query;
mod services;
mod target;

use std::net::IpAddr;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use self::{
    ovn_trace::{Live, Origin},
    path_query::PathQuery,
    target::TargetArgs,
};
use super::{
    live::{self, Failure},
    modules::{Module, ModuleArgs},
    options,
    output::Output,
    settings::{Controller, Settings},
};
use crate::{
    api::{
        Cluster, Filter, Key, KindLoader, View,
        egress_pool::EgressPool,
        gateway::LABEL,
        views::{BgpConf, Budget, EndpointSlice, NetworkPolicy, Pod, Service},
    },
    egress::{ADMISSION_INPUTS, PLANNING_INPUTS, explain::InferredOvn, names},
    input,
    ovn::Ovn,
    runtime,
};

/// Show how a pod's traffic leaves the cluster, by which address, and why
///
/// It needs only the right to read the cluster. With the right to view the pod's namespace alone, it goes by the statuses
/// of the gateways there. With --ovn-northbound it also names other policies that outrank Postern's, and ACLs that drop the
/// traffic. It exits with 1 if any of the traffic is dropped, or --live does not confirm the answer.
///
/// With --module it tells how a node, a Network or a ServiceExport fares, and exits with 1 if not well.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern explain shop/api-0
  postern explain -n shop api-0 --to 203.0.113.7 -o json
  postern explain shop/api-0 --to api.bank.example:443
  postern explain shop/api-0 --to 203.0.113.7 --live
  postern explain --module exports shop/api")]
pub struct Args {
    /// The pod, or the object of another module
    #[arg(value_name = "[NAMESPACE/]POD")]
    pod: String,
    #[command(flatten)]
    target: TargetArgs,
    /// The pod's namespace, if its name has none
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    live: Live,
    #[command(flatten)]
    kube: options::Kube,
    #[command(flatten)]
    ovn: options::Ovn,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    module: ModuleArgs,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let module = args.module.module;
    if module == Module::Egress {
        return pod(args).await;
    }
    let client = args.kube.client().await?;
    let key = match args.pod.split_once('/') {
        _ if !module.is_namespaced() => Key::global(args.pod.trim_start_matches("node/")),
        Some((namespace, name)) => Key::new(namespace, name),
        None => Key::new(args.namespace.as_deref().unwrap_or(client.default_namespace()), &args.pod),
    };
    let explanation = args.module.explain(&client, &key).await?;
    args.output.print(&explanation, || explanation.to_string()).map(|()| explanation.works != Some(false))
}

/// Returns whether all of the traffic gets out.
async fn pod(args: Args) -> anyhow::Result<bool> {
    let (target, client) = (args.target.resolve()?, args.kube.client().await?);
    // kubectl prints pod/NAME, and with -n that cannot mean a namespace.
    let name = args.pod.strip_prefix("pod/").filter(|_| args.namespace.is_some()).unwrap_or(&args.pod);
    let fallback = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let (namespace, name) = name.split_once('/').unwrap_or((fallback, name));
    let is_name = |text| crate::egress::admit::syntax::name(text).is_ok();
    ensure!(is_name(namespace) && is_name(name), "{:?} names no pod; write NAMESPACE/POD", args.pod);
    let api = runtime::api(&client, Pod::KIND, Some(namespace));
    let pod = live::with_timeout(api.get_opt(name)).await?.map_err(|error| anyhow!(runtime::describe_error(error)))?;
    let pod = json!(pod.with_context(|| format!("there is no pod {name} in the namespace {namespace}"))?);

    let (mut cluster, mut inferred) = (Cluster::default(), InferredOvn::default());
    let (mut nodes, mut subnets, mut unread) = (Vec::new(), Vec::new(), Vec::new());
    let replicas = KindLoader::of::<Pod>().only(Filter::Labelled(LABEL));
    let loaders = ADMISSION_INPUTS.iter().chain(PLANNING_INPUTS);
    let needless = [Budget::KIND, Pod::KIND];
    for loader in loaders.filter(|loader| !needless.contains(&loader.kind)).chain([&replicas]) {
        let keep = |object: Value| match loader.kind.name {
            "Node" => nodes.extend(addresses(&object)),
            "Subnet" => subnets.push(object),
            _ => inferred.see(&object),
        };
        match live::fill(&client, loader, &mut cluster, keep).await {
            Err(Failure::Forbidden(kind)) if [Service::KIND, EndpointSlice::KIND].contains(&loader.kind) => {
                unread.push(format!(
                    "you may not list {kind}, so the answer may be wrong for Services and the API server"
                ));
            }
            Err(Failure::Forbidden(kind)) if loader.kind == NetworkPolicy::KIND => {
                unread.push(format!("you may not list {kind}, so one of them may drop this traffic"));
            }
            // The statuses tell what these would.
            Err(Failure::Forbidden(_)) if [EgressPool::KIND, BgpConf::KIND].contains(&loader.kind) => {}
            Err(Failure::Forbidden(kind)) => {
                ensure!(!args.live.is_on, "--live needs an administrator's rights, and you may not list {kind}");
                let (cluster, config) = (own_namespace::read(&client, &pod).await?, args.settings.resolve(None));
                let answer = own_namespace::answer(&pod, &target, &cluster, &config.admit)?;
                return args.output.print(&answer, || answer.to_string()).map(|()| answer.passes());
            }
            result => result?,
        }
    }
    cluster.insert_manifest(&pod)?;
    inferred.see(&pod);
    inferred.add_gateways(&cluster);
    let controllers = Controller::all(&client).await.ok();
    let config = args.settings.resolve(controllers.iter().flatten().next());
    let ovn = args.ovn.read(&args.kube).await?;
    let northbound = ovn.as_ref().map(Ovn::read);
    let query = PathQuery {
        pod: &pod,
        to: &target,
        cluster: &cluster,
        nodes: &nodes,
        subnets: &subnets,
        inferred: &inferred,
        ovn: northbound.as_deref(),
        config: &config,
    };
    let mut answer = query.answer()?;
    drop(northbound);
    answer.notes.extend(unread);
    if args.live.is_on {
        let port =
            inferred.port_of(&input::key(&pod)).filter(|_| answer.paths.iter().any(|path| path.example.is_some()));
        let (name, port) = port.context("--live has nothing to trace, as no gateway's policy judges this traffic")?;
        let vpc = cluster.subnets.named(&port.switch).map(|subnet| subnet.vpc_or(&config.admit.cluster_router));
        let router = vpc.and_then(|vpc| cluster.vpcs.named(vpc)).context("the pod's VPC does not exist")?;
        let origin = Origin { pod: &pod, port: name, router_port: names::router_port(&router.router, &port.switch) };
        args.live.check(&mut answer, &origin, (&client, &cluster), &args.ovn).await?;
    }
    if let Some(cause) = controllers.as_deref().and_then(Controller::absence).filter(|_| !cluster.gateways.is_empty()) {
        let doubt = "so OVN may not route this pod as shown, and a pod that started since leaves by its node";
        let effect = if answer.held.is_some() { "so the pod stays held" } else { doubt };
        answer.notes.insert(0, format!("no controller runs the gateways, as {cause}, {effect}"));
    }
    args.output.print(&answer, || answer.to_string()).map(|()| answer.passes())
}

fn addresses(node: &Value) -> impl Iterator<Item = (String, IpAddr)> {
    let name = node["metadata"]["name"].as_str().unwrap_or_default();
    let listed = node["status"]["addresses"].as_array().into_iter().flatten();
    let internal = listed.filter(|entry| entry["type"] == "InternalIP");
    internal.filter_map(move |entry| Some((name.into(), entry["address"].as_str()?.parse().ok()?)))
}
