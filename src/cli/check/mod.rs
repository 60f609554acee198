//! `postern check`

mod dry_run;
pub mod envelope;
pub mod kinds;
mod layouts;
mod remark;

pub use self::{dry_run::DryRun, remark::Remarks};
use super::{
    options,
    output::{self, AlreadyPrinted, Format, Output, counted},
    settings::{Controller, Settings},
};
use crate::api::Severity;

/// Check manifests by the webhook's rules, with or without a cluster
///
/// Subnets and other objects that a manifest refers to come from the same input, or from the cluster with --cluster.
/// Exits with 0 if there is no error, 1 if there is one, and 2 if the input cannot be read.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern check manifests/
  helm template shop ./chart | postern check --strict -
  postern check --cluster -o json gateway.yaml")]
pub struct Args {
    #[command(flatten)]
    files: options::Files,
    /// Fail on warnings too, and on what could not be checked
    #[arg(long)]
    strict: bool,
    /// Check against the objects in the cluster, and a stored object's manifest as an update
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
    settings: Settings,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let (documents, is_whole) = args.files.read_what_can_be();
    // A program must not take a part of the findings for all of them.
    if !is_whole && (documents.is_empty() || args.output.format != Format::Text) {
        return Err(AlreadyPrinted.into());
    }
    let client = if args.cluster { Some(args.kube.client().await?) } else { None };
    let namespace = args.namespace.as_deref().or(client.as_ref().map(kube::Client::default_namespace));
    let mut dry_run = DryRun::new(&documents, namespace.unwrap_or("default"), &[]);
    let mut controller = None;
    if let Some(client) = &client {
        dry_run.start_from(client, |_| ()).await?;
        controller = Controller::find(client).await.unwrap_or_else(|failure| {
            dry_run.notes.push(format!("the controller's settings were not read: {failure}"));
            None
        });
        let unread = controller.take_if(|it| it.published.is_none());
        dry_run.notes.extend(unread.map(|it| format!("the settings of {} cannot be read from its ConfigMap", it.key)));
    }
    let config = args.settings.resolve(controller.as_ref()).admit;
    if client.is_none() {
        dry_run.start_empty(&config);
    }
    let outcome = dry_run.apply(&config);
    let remarks = &outcome.remarks;
    dry_run.notes.iter().for_each(|note| eprintln!("note: {note}"));
    args.output.print(remarks, || {
        let unread = if is_whole { "" } else { " Some of the input could not be read." };
        let skipped = documents.len() - outcome.judged.len();
        format!(
            "{}Checked {}{}: {}, {}.{unread}\n",
            remarks.render(output::has_colour(&std::io::stdout())),
            counted(outcome.judged.len(), "object"),
            if skipped == 0 { String::new() } else { format!(" and skipped {skipped} of other kinds") },
            counted(remarks.count(Severity::Error), "error"),
            counted(remarks.count(Severity::Warning), "warning"),
        )
    })?;
    if !is_whole {
        return Err(AlreadyPrinted.into());
    }
    let lacks_rights = args.strict && !dry_run.notes.is_empty();
    if lacks_rights {
        eprintln!("error: --strict fails, because not everything could be checked");
    }
    Ok(remarks.pass(args.strict) && !lacks_rights)
}
