//! The step: plans the whole cluster as one key.

use std::convert::Infallible;

use serde_json::json;

use super::{choice::Config, plan};
use crate::{
    api::{ApiWrite, Changes, Key, Notice, Verb, WriteError, views::AntreaGateway},
    runtime::step::{Counts, Finished, KeyQueue, Mode, Observed, Reconciler, Time, Write},
};

pub struct GatewayNodeReconciler {
    config: Config,
    queue: KeyQueue<ApiWrite>,
    /// The node last chosen, which keeps its place if someone deletes its Gateway.
    holder: Option<String>,
    mode: Mode,
    /// What another webhook said when it refused a write that is still needed.
    refusal: Option<String>,
}

impl GatewayNodeReconciler {
    pub fn new(config: Config, mode: Mode, seed: u64) -> Self {
        let mut queue = KeyQueue::new(mode, seed);
        queue.mark([Key::global(&config.namespace)]);
        Self { config, queue, holder: None, mode, refusal: None }
    }
}

/// Antrea's webhook lets others delete its Gateway, and not make one. So an empty patch goes before each deletion, and
/// its refusal ends the plan.
fn guarded(write: ApiWrite) -> impl Iterator<Item = ApiWrite> {
    let version = write.body["metadata"]["resourceVersion"].as_str().filter(|_| write.verb == Verb::Delete);
    version.map(|version| ApiWrite::patch::<AntreaGateway>(&write.key, version, json!({}))).into_iter().chain([write])
}

impl Reconciler for GatewayNodeReconciler {
    type View<'a> = ();
    type Request = Infallible;
    type Reply = Infallible;

    fn step(&mut self, seen: Observed<(), Infallible>, now: Time) -> (Vec<Write<Infallible>>, Option<Time>) {
        let Self { config, queue, holder, mode, refusal } = self;
        for Finished::Api(key, _, result) in seen.results {
            queue.finish(&key, &result, now);
            if let Err(WriteError::Refused(cause)) = result
                && cause.starts_with("admission webhook")
            {
                *refusal = Some(cause);
            }
        }
        queue.mark((*seen.changes != Changes::default()).then(|| Key::global(&config.namespace)));
        let writes = queue.advance(now, |_| {
            let mut plan = plan::plan(seen.cluster, config, holder.as_deref());
            if *mode == Mode::Manage {
                plan.steps = plan.steps.into_iter().flat_map(guarded).collect();
            }
            refusal.take_if(|_| plan.steps.is_empty());
            if let Some((cause, (_, subject))) = refusal.as_ref().zip(plan.goal.clone()) {
                let advice = "beside Antrea's controller, set modules.gatewayNode.nodeSelector, or the mode observe";
                plan.events.push(subject.event(Notice::warning("RivalWriter", format!("{cause}; {advice}"))));
            }
            *holder = config.chosen(seen.cluster, holder.as_deref()).map(|(name, _)| name.into());
            plan
        });
        (writes.into_iter().map(|it| it.map_backend(|(key, write)| Write::Api(key, write))).collect(), queue.next_due())
    }

    fn take_counts(&mut self) -> Counts {
        let counts = self.queue.take_counts();
        Counts { contested: counts.contested.max(self.refusal.is_some().into()), ..counts }
    }
}
