//! The step: plans the whole cluster as one key.

use std::convert::Infallible;

use super::plan::{self, Config};
use crate::{
    api::{ApiWrite, Changes, Key},
    runtime::step::{Counts, Finished, KeyQueue, Mode, Observed, Reconciler, Time, Write},
};

pub struct GatewayNodeReconciler {
    config: Config,
    queue: KeyQueue<ApiWrite>,
    /// The node last chosen, which keeps its place if someone deletes its Gateway.
    holder: Option<String>,
}

impl GatewayNodeReconciler {
    pub fn new(config: Config, mode: Mode, seed: u64) -> Self {
        let mut queue = KeyQueue::new(mode, seed);
        queue.mark([Key::global(&config.namespace)]);
        Self { config, queue, holder: None }
    }
}

impl Reconciler for GatewayNodeReconciler {
    type View<'a> = ();
    type Request = Infallible;
    type Reply = Infallible;

    fn step(&mut self, seen: Observed<(), Infallible>, now: Time) -> (Vec<Write<Infallible>>, Option<Time>) {
        let Self { config, queue, holder } = self;
        for Finished::Api(key, _, result) in seen.results {
            queue.finish(&key, &result, now);
        }
        queue.mark((*seen.changes != Changes::default()).then(|| Key::global(&config.namespace)));
        let writes = queue.advance(now, |_| {
            let plan = plan::plan(seen.cluster, config, holder.as_deref());
            *holder = config.chosen(seen.cluster, holder.as_deref()).map(|(name, _)| name.into());
            plan
        });
        (writes.into_iter().map(|it| it.map_backend(|(key, write)| Write::Api(key, write))).collect(), queue.next_due())
    }

    fn take_counts(&mut self) -> Counts {
        self.queue.take_counts()
    }
}
