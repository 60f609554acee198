//! `postern preflight`

mod multus;
pub(super) mod report;
mod stored;

use std::net::IpAddr;

use kube::{Client, api::ListParams};
use serde_json::json;

use self::report::PreflightReport;
use super::{
    kube_ovn::{self, KubeOvn},
    live,
    modules::{Module, ModuleArgs},
    options,
    output::{self, Problem},
    settings::Controller,
};
use crate::{
    api::{
        Kind, View,
        views::{Pod, Vpc},
    },
    runtime,
};

const SECRET: Kind = Kind { group: "", version: "v1", name: "Secret", plural: "secrets" };
const TLS: &str = "kube-ovn-tls";
const OLDEST_KUBERNETES: u32 = 33;

/// Look at a cluster before installing or upgrading, and print the chart values that fit it
///
/// The values go to standard output, and everything else to standard error. Exits with 1 if something stands in the way.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern preflight --image registry.example.com/postern:0.1.0 > values.yaml
  postern preflight --module cloud-routes --cloud-config cloud.conf")]
pub struct Args {
    /// Your copy of Postern's image, to put in the values
    #[arg(long, value_name = "REPOSITORY:TAG", value_parser = tagged)]
    image: Option<(String, String)>,
    /// The namespace that Postern will be installed in
    #[arg(long, short, default_value = "postern-system")]
    namespace: String,
    #[command(flatten)]
    kube: options::Kube,
    #[command(flatten)]
    module: ModuleArgs,
}

fn tagged(image: &str) -> Result<(String, String), &'static str> {
    let parts = image.rsplit_once(':').filter(|(_, tag)| !tag.is_empty() && !tag.contains('/'));
    parts.map(|(repository, tag)| (repository.into(), tag.into())).ok_or("write it as REPOSITORY:TAG")
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let client = args.kube.client().await?;
    let mut report = PreflightReport::default();
    let version = live::with_timeout(client.apiserver_version()).await??;
    if version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < OLDEST_KUBERNETES) {
        let what = format!("Kubernetes {} is too old", version.git_version);
        report.problems.push(Problem::new(what, format!("upgrade to 1.{OLDEST_KUBERNETES} or later")));
    }
    let is_egress = args.module.module == Module::Egress;
    if is_egress {
        report.egress(&client, &args.namespace).await?;
    } else {
        args.module.preflight(&client, &mut report).await?;
        if let Some(Controller { key, .. }) = Controller::find(&client).await? {
            let note = "give `helm upgrade` --reset-then-reuse-values with these, or it drops that release's own";
            report.notes.push(format!("{key} is installed; {note}"));
        } else if KubeOvn::find(&client).await?.is_none() {
            report.values["modules"]["egress"]["mode"] = "off".into();
        }
    }
    if let Some((repository, tag)) = &args.image {
        report.values["image"] = json!({"repository": repository, "tag": tag});
        if is_egress {
            report.values["agent"] = json!({"image": format!("{repository}:{tag}")});
        }
    } else {
        report.notes.push("the chart also needs Postern's image; pass --image to have it written".into());
    }
    report.notes.iter().for_each(|note| eprintln!("note: {note}"));
    report.problems.iter().for_each(|problem| eprint!("{problem}"));
    if !report.values.is_null() {
        super::output::print(&output::yaml(&report.values)?)?;
    }
    Ok(report.problems.is_empty())
}

impl PreflightReport {
    async fn egress(&mut self, client: &Client, release: &str) -> anyhow::Result<()> {
        self.problems.extend(kube_ovn::missing_kinds(client).await?);
        if let Some(kube_ovn) = KubeOvn::find(client).await? {
            self.notes.push(format!("found kube-ovn {} in {}", kube_ovn.describe(), kube_ovn.namespace()));
            self.problems.extend(kube_ovn.too_old());
            self.database(client, &kube_ovn, release).await?;
            self.network(client, &kube_ovn).await?;
        } else {
            let fix = "install kube-ovn or, if it runs in another way, set the chart value ovn.northbound yourself";
            self.problems.push(Problem::new("there is no Deployment kube-ovn-controller", fix));
        }
        self.notes.extend(kube_ovn::webhook_note(client).await?);
        self.notes.push(multus::note(client).await?);
        self.notes.extend(stored::notes(client).await?);
        Ok(())
    }

    async fn database(&mut self, client: &Client, kube_ovn: &KubeOvn, release: &str) -> anyhow::Result<()> {
        let namespace = kube_ovn.namespace();
        let pods = live::list(client, Pod::KIND, Some(namespace), Some("app=ovn-central")).await?;
        let members: Vec<IpAddr> =
            pods.iter().filter_map(|pod| pod["status"]["podIP"].as_str()?.parse().ok()).collect();
        let Some(endpoints) = kube_ovn.northbound(&members) else {
            let what = "kube-ovn-controller names no database, and no ovn-central pod runs";
            self.problems.push(Problem::new(what, "set the chart value ovn.northbound yourself"));
            return Ok(());
        };
        self.values["ovn"]["northbound"] = endpoints.as_str().into();
        if !endpoints.contains("ssl:") {
            return Ok(());
        }
        self.values["ovn"]["tls"]["secretName"] = TLS.into();
        // Metadata is enough, so the key never leaves the cluster.
        let by_name = ListParams::default().fields(&format!("metadata.name={TLS}"));
        let found = live::with_timeout(runtime::api(client, SECRET, Some(namespace)).list_metadata(&by_name)).await?;
        if found.is_ok_and(|secrets| secrets.items.is_empty()) {
            let what = format!("OVN wants TLS, and there is no Secret {namespace}/{TLS}");
            self.problems.push(Problem::new(what, "name a Secret with a client certificate in ovn.tls.secretName"));
        } else if namespace != release {
            self.notes.push(format!(
                "copy OVN's client certificate:\n  kubectl -n {namespace} get secret {TLS} -o json |\n    \
                 jq '{{apiVersion, kind, data, metadata: {{name: .metadata.name}}}}' | kubectl -n {release} apply -f -"
            ));
        }
        Ok(())
    }

    async fn network(&mut self, client: &Client, kube_ovn: &KubeOvn) -> anyhow::Result<()> {
        let router = kube_ovn.flag("cluster-router").unwrap_or("ovn-cluster");
        self.values["ovn"]["clusterRouter"] = router.into();
        if kube_ovn.flag("non-primary-cni-mode") == Some("true") {
            self.values["ovn"]["nonPrimaryCNI"] = true.into();
        }
        let inside = kube_ovn.flag("node-local-dns-ip").unwrap_or_default();
        let cidrs = inside.split(',').filter_map(|cidr| options::network(cidr).ok());
        if let cidrs @ [_, ..] = cidrs.collect::<Vec<_>>().as_slice() {
            self.values["clusterCIDRs"] = json!(cidrs);
        }
        if live::named(client, Vpc::KIND, router).await?.is_some_and(|vpc| vpc["spec"]["bfdPort"]["enabled"] != true) {
            self.notes.push(format!("for failover by BFD, set spec.bfdPort on the Vpc {router}"));
        }
        Ok(())
    }
}
