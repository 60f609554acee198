//! Starts the module: its watch, its metrics and its controller.

use std::time::Duration;

use ipnet::IpNet;

use super::{Source, controller};
use crate::{
    api::views,
    runtime::{self, Host, Mode},
};

pub struct Module {
    pub mode: Mode,
    pub source: Source,
    /// A route is ours if it lies wholly inside one of these.
    pub pod_cidrs: Vec<IpNet>,
    /// The time between comparisons that no change to a node prompts.
    pub resync: Duration,
}

impl runtime::Module for Module {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn start(self: Box<Self>, host: &mut Host) {
        if self.mode >= Mode::Observe {
            host.watches.require::<views::Node>();
            let metrics = controller::Metrics::new(host.registry);
            host.spawn(controller::run(host.runtime.clone(), *self, metrics));
        }
    }
}
