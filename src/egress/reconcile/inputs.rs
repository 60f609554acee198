//! What one step plans from.

use k8s_openapi::jiff::Timestamp;

use super::{pod_timers::UnreadyPods, session_timers::DownSessions};
use crate::{
    api::{Cluster, Key},
    egress::{index::ClusterIndex, render::Plan},
    ovn::Northbound,
    runtime::step::Time,
};

pub struct Inputs<'a> {
    pub index: &'a ClusterIndex,
    pub cluster: &'a Cluster,
    pub northbound: &'a Northbound,
    pub unready: &'a UnreadyPods,
    pub down: &'a DownSessions,
    pub now: Time,
    pub date: Timestamp,
}

impl Inputs<'_> {
    /// The date as a status has it.
    pub fn date_text(&self) -> String {
        self.date.strftime("%FT%TZ").to_string()
    }

    pub fn plan(&self, key: &Key) -> Plan {
        let unready_for = |uid: &str| self.unready.duration(key, uid, self.now);
        let down_for = |address| self.down.duration(key, address, self.now);
        Plan::new(key, self.index, (self.cluster, self.northbound), &unready_for, &down_for)
    }
}
