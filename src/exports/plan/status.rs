//! An export's status. It has no field for a reason, so events give that.

use super::{
    names::Names,
    offer::{Obstacle, Offer},
    world::{Hub, World},
};
use crate::{
    api::Notice,
    api::views::{ExportStatus, ServiceExport, Slice},
    exports::admit,
    runtime::step::Mode,
};

const PENDING: &str = "PENDING";
const ERROR: &str = "ERROR";
/// In one event or line of the log. `postern explain` lists all.
const MOST_PODS: usize = 20;

/// How far what is published lags behind what is offered.
#[derive(Default)]
pub struct Progress {
    pub hub_unknown: bool,
    pub hub_due: bool,
    pub istio_due: bool,
    /// Something else holds a name that the export needs.
    pub conflict: Option<String>,
}

impl Progress {
    pub fn is_done(&self) -> bool {
        !self.hub_unknown && !self.hub_due && !self.istio_due && self.conflict.is_none()
    }
}

pub struct Verdict {
    pub status: ExportStatus,
    pub notices: Vec<Notice>,
}

impl Verdict {
    /// There is no `offer` while the export is being deleted.
    pub fn new(
        names: Names,
        export: &ServiceExport,
        offer: Option<&Result<Offer, Obstacle>>,
        progress: &Progress,
        world: &World,
    ) -> Self {
        let old = &export.status;
        let mut status = match offer {
            None | Some(Err(Obstacle::SliceUnknown)) => old.clone(),
            Some(Err(_)) => ExportStatus::default(),
            Some(Ok(offer)) => offered(offer),
        };
        let ports = export.spec.ports.iter().map(|port| format!("{}/{}", port.container_port, port.protocol_or_tcp()));
        status.exposed_ports = ports.collect::<Vec<_>>().join(",");
        status.dns_name = names.service();
        (status.export_status, status.last_sync) = (old.export_status.clone(), old.last_sync);
        let changed = status != *old;

        let failure = match world.hub {
            Hub::Down(cause) => Some(format!("the hub is out of reach: {cause}")),
            _ => progress.conflict.clone().or(world.refusal.filter(|_| !progress.is_done()).map(String::from)),
        };
        let reason = if offer.is_some() { "SyncServiceExportStatusFailed" } else { "ServiceExportDeleteFailed" };
        let failure = failure.map(|message| (ERROR, Notice::warning(reason, message)));
        let troubles: Vec<_> = failure.into_iter().chain(offer.and_then(|offer| wait(export, offer))).collect();

        // A restart says nothing new until the hub has answered.
        let undecided = matches!(world.hub, Hub::Connecting) && !changed && !progress.istio_due;
        match troubles.first() {
            _ if undecided => {}
            Some((state, _)) => status.export_status = (*state).into(),
            None if offer.is_none() => {}
            None => status.export_status = if progress.is_done() { ExportStatus::READY } else { PENDING }.into(),
        }
        let synced = !progress.hub_unknown && !progress.hub_due && progress.conflict.is_none();
        if synced && matches!(offer, Some(Ok(_))) && (changed || status.last_sync == 0) {
            status.last_sync = world.now;
        } else if offer.is_some() && (changed || progress.hub_due) {
            status.last_sync = 0;
        }

        let mut notices: Vec<_> = troubles.into_iter().map(|(_, notice)| notice).collect();
        let bad_aliases = export.spec.aliases.iter().filter_map(|alias| admit::alias(alias).err());
        notices
            .extend(bad_aliases.take(1).map(|why| Notice::warning("ServiceExportInvalid", format!("left out: {why}"))));
        notices.extend(offer.into_iter().flatten().flat_map(|offer| remarks(offer, world.mode)));
        notices.extend(milestones(old, &status));
        Self { status, notices }
    }
}

fn offered(offer: &Offer) -> ExportStatus {
    let ingress = offer.slice.ingress_pod.clone().filter(|_| offer.slice.ingress);
    ExportStatus {
        pods: offer.pods.clone(),
        available_endpoints: offer.pods.len(),
        ingress_gw_enabled: ingress.is_some(),
        ingress_gw_pod: ingress.unwrap_or_default(),
        aliases: offer.aliases(),
        ..ExportStatus::default()
    }
}

/// What the export waits for, and the state that it is in meanwhile.
fn wait(export: &ServiceExport, offer: &Result<Offer, Obstacle>) -> Option<(&'static str, Notice)> {
    match offer {
        Ok(offer) => (offer.slice.ingress && offer.slice.ingress_pod.is_none()).then(|| {
            let message = format!("slice {} has no ingress pod with an NSM address yet", export.spec.slice);
            (PENDING, Notice::warning("IngressGWPodReconcileFailed", message))
        }),
        Err(obstacle) => Some(obstructed(export, obstacle)),
    }
}

/// What the pods and ports leave to be said. `observe` only logs it, and so says it of every export.
fn remarks(offer: &Offer, mode: Mode) -> impl Iterator<Item = Notice> {
    let pods = || offer.selection.describe().into_iter().take(MOST_PODS).collect::<Vec<_>>().join("; ");
    let pods = if offer.selection.is_any_exported() {
        (mode == Mode::Observe).then(|| Notice::normal("PodsSelected", pods()))
    } else {
        Some(Notice::warning("NoPodExported", pods()))
    };
    let ports = admit::unreachable_ports(offer.spec, offer.slice).map(|why| Notice::warning("PortsUnreachable", why));
    pods.into_iter().chain(ports)
}

pub(super) fn obstructed(export: &ServiceExport, obstacle: &Obstacle) -> (&'static str, Notice) {
    let (slice, namespace) = (&export.spec.slice, &export.metadata.namespace);
    let (state, reason, message) = match obstacle {
        Obstacle::Invalid(errors) => (ERROR, "ServiceExportInvalid", errors.clone()),
        Obstacle::NoSlice => {
            (PENDING, "ServiceExportSliceFetchFailed", format!("there is no Slice {slice} in {}", Slice::NAMESPACE))
        }
        Obstacle::SliceUnknown => {
            (PENDING, "ServiceExportSliceFetchFailed", format!("slice {slice} has no readable status.sliceConfig yet"))
        }
        Obstacle::NotOnboarded => {
            let message =
                format!("the namespace {namespace} is not in slice {slice}; add it to its applicationNamespaces");
            (PENDING, "ServiceExportStatusPending", message)
        }
    };
    (state, Notice::warning(reason, message))
}

fn milestones(old: &ExportStatus, new: &ExportStatus) -> impl Iterator<Item = Notice> {
    let named = old.dns_name.is_empty();
    let routed = new.ingress_gw_enabled && new.ingress_gw_pod != old.ingress_gw_pod;
    let ready = new.export_status == ExportStatus::READY && old.export_status != ExportStatus::READY;
    [
        named.then(|| Notice::normal("ServiceExportInitialStatusUpdated", format!("its name is {}", new.dns_name))),
        routed.then(|| {
            Notice::normal("IngressGWPodReconciledSuccessfully", format!("reached through {}", new.ingress_gw_pod.name))
        }),
        ready.then(|| Notice::normal("SyncServiceExportStatusSuccessfully", "the hub is up to date")),
    ]
    .into_iter()
    .flatten()
}
