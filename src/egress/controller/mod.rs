//! Watches, plans, and writes the difference.
//!
//! ```text
//! cluster changes ─┐                 ┌─ fabric: one OVN transaction for the whole batch, awaited
//! OVN changes ─────┼─> plan a batch ─┤
//! retries ─────────┘                 └─ desk: each gateway's API writes, in the background
//! ```
//!
//! So a slow API server never delays a next hop, and what changes during one commit makes the next batch.

mod allocation;
mod desk;
mod fabric;
mod observer;
mod writer;

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use self::{desk::Desk, fabric::Fabric};
use super::{
    MODULE,
    plan::{self, Backlog, Plan, Planner},
};
use crate::{
    api::{Key, gateway::v2::Gateway, views},
    ovn::Ovn,
    runtime::{Inbox, Mode, Need, Observer, Runtime, apart},
};

const NEEDS: &[Need] = &[
    Need::of::<Gateway>(),
    Need::of::<views::Vpc>(),
    Need::of::<views::Subnet>(),
    Need::of::<views::Pool>(),
    Need::of::<views::Attachment>(),
    Need::of::<views::ServiceCidr>(),
    Need::of::<views::Service>(),
    Need::of::<views::EndpointSlice>(),
    Need::of::<views::Namespace>(),
    Need::of::<views::Node>(),
    Need::of::<views::Pod>(),
    Need::of::<views::Deployment>(),
    Need::of::<views::ReplicaSet>(),
    Need::of::<views::Budget>(),
];

/// Reconciles whenever this process leads. The caches stay warm in between.
pub async fn run(runtime: Runtime, ovn: Ovn, config: plan::Config, mode: Mode) {
    apart(async move { runtime.lead(MODULE, NEEDS, || lead(&runtime, &ovn, config.clone(), mode)).await }).await;
}

async fn lead(runtime: &Runtime, ovn: &Ovn, config: plan::Config, mode: Mode) {
    let inbox = runtime.store.subscribe();
    let mut planner = Planner::new(config);
    let mut fabric = Fabric::new(ovn, runtime, mode == Mode::Manage);
    let mut desk = Desk::new(runtime);
    let mut observer = Observer::new(MODULE, &runtime.metrics);
    let (mut dirty, mut backlog) = (BTreeSet::new(), Backlog::default());
    loop {
        let everything = fabric.connect().await;
        let began = Instant::now();
        dirty.extend(desk.take_due().into_iter().chain(fabric.take_due()));
        let plans = plan(&mut planner, &mut backlog, std::mem::take(&mut dirty), everything, &inbox, runtime, ovn);
        if mode == Mode::Manage {
            let commits = fabric.commit(&plans, &planner).await;
            plans.iter().zip(commits).for_each(|(plan, commit)| desk.handle(&planner, plan, commit));
        } else {
            observer::report(&mut observer, &planner, &plans, runtime, ovn);
        }
        if !plans.is_empty() {
            runtime.metrics.passed(began.elapsed());
        }
        drop(plans);
        runtime.metrics.queued(MODULE, desk.depth() + backlog.len());

        let next = desk.next_due().into_iter().chain(fabric.next_due()).min();
        tokio::select! {
            () = tokio::task::yield_now(), if !backlog.is_empty() => {}
            () = inbox.changed() => {}
            () = ovn.changed() => {}
            again = desk.finished() => dirty.extend(again),
            () = tokio::time::sleep_until(next.unwrap_or(began)), if next.is_some() => {}
        }
    }
}

fn plan(
    planner: &mut Planner,
    backlog: &mut Backlog,
    mut dirty: BTreeSet<Key>,
    everything: bool,
    inbox: &Inbox,
    runtime: &Runtime,
    ovn: &Ovn,
) -> Vec<Plan> {
    planner.set_time(Timestamp::now().as_millisecond().unsigned_abs());
    let mut ovn_changes = ovn.take_changes();
    ovn_changes.everything |= everything;
    let (cluster, northbound) = (runtime.store.cluster.read(), ovn.read());
    dirty.extend(planner.absorb(&inbox.take(), &ovn_changes, &cluster, &*northbound));
    let batch = backlog.batch(dirty, || plan::Fabric::owners(&*northbound), |key| planner.mates(key));
    batch.iter().map(|key| planner.plan(key, &cluster, &*northbound)).collect()
}
