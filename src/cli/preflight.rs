//! `postern preflight`

mod egress;
mod multus;
pub(super) mod report;
mod stored;

use kube::Client;
use serde_json::json;

use self::report::PreflightReport;
use super::{
    kube_ovn, live,
    modules::{Module, ModuleArgs},
    options,
    output::{self, Problem},
    settings::Controller,
};
use crate::{api::views::KubeOvnController, runtime::discovery::Discovery};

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
    /// Run as the chart does before it installs: also connect to OVN, and print no values
    #[arg(long, conflicts_with_all = ["image", "module"])]
    hook: bool,
    #[command(flatten)]
    ovn: options::Ovn,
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
    let mut discovery = args.ovn.discovery();
    let elsewhere = report.locate(&client, &mut discovery, args.hook).await?;
    if args.module.module == Module::Egress {
        egress::Survey { client: &client, discovery, elsewhere, is_hook: args.hook }
            .run(&args.namespace, &mut report)
            .await?;
    } else {
        args.module.preflight(&client, &mut report).await?;
        if let Some(Controller { key, .. }) = Controller::find(&client).await? {
            let note = "give `helm upgrade` --reset-then-reuse-values with these, or it drops that release's own";
            report.notes.push(format!("{key} is installed; {note}"));
        } else if report.kube_ovn.is_none() {
            report.values["modules"]["egress"]["mode"] = "off".into();
        }
    }
    if let Some((repository, tag)) = &args.image {
        report.values["image"] = json!({"repository": repository, "tag": tag});
    } else if !args.hook {
        report.notes.push("the chart also needs Postern's image; pass --image to have it written".into());
    }
    report.notes.iter().for_each(|note| eprintln!("note: {note}"));
    report.problems.iter().for_each(|problem| eprint!("{problem}"));
    if !report.values.is_null() && !args.hook {
        super::output::print(&output::yaml(&report.values)?)?;
    }
    Ok(report.problems.is_empty())
}

impl PreflightReport {
    /// Finds kube-ovn, and returns the other namespaces that have a Deployment of its name. A sole one is taken for it,
    /// unless the chart is being installed: any tenant could have made it, so a person must see that value first.
    async fn locate(
        &mut self,
        client: &Client,
        discovery: &mut Discovery,
        is_hook: bool,
    ) -> anyhow::Result<Vec<String>> {
        let mut all = kube_ovn::find(client, None).await?;
        let named = all.iter().position(|found| found.namespace == discovery.namespace);
        self.kube_ovn = named.or((all.len() == 1 && !is_hook).then_some(0)).map(|index| all.remove(index));
        if let Some(found) = &self.kube_ovn {
            self.notes.push(format!("found kube-ovn {} in {}", kube_ovn::describe(found), found.namespace));
            discovery.namespace.clone_from(&found.namespace);
        }
        if discovery.namespace != KubeOvnController::USUAL_NAMESPACE {
            self.values["ovn"]["namespace"] = discovery.namespace.as_str().into();
        }
        Ok(all.into_iter().map(|other| other.namespace).collect())
    }
}
