//! A gateway's pod, as a next hop.

use std::net::IpAddr;

use agent::{protocol::probe::Verdict, settings::Path};

use crate::{
    api::{Key, gateway::status::BfdState, views::GatewayPod},
    egress::problem::Problem,
};

#[derive(Clone, Debug, Default)]
pub struct Replica {
    pub key: Key,
    pub pod: GatewayPod,
    /// The networks that this pod is attached to, which during a rollout may not be those of the spec.
    pub paths: Vec<Path>,
    pub internal: Vec<IpAddr>,
    pub external: Vec<IpAddr>,
    /// The gateway's egress addresses, if it holds them.
    pub held: Vec<IpAddr>,
    /// Its OVN ports on the internal side.
    pub ports: Vec<InternalPort>,
    /// The port group of its node's pods.
    pub node_group: Option<String>,
    /// One for each path, or none if the pod cannot forward.
    pub hops: Vec<Hop>,
    /// Why it does not carry traffic of every family.
    pub problem: Option<Problem>,
    /// Why it may not forward, though it is still a next hop.
    pub doubt: Option<Problem>,
    /// Whether OVN, or its readiness gate, shows that it was a next hop until now.
    pub was_next_hop: bool,
    /// Its verdict on the present `spec.probe`.
    pub probe: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InternalPort {
    pub name: String,
    pub subnet: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub address: IpAddr,
    /// The address that its traffic leaves with.
    pub exit: IpAddr,
    pub session: BfdState,
    pub carries: bool,
    /// Whether its session is to have no row for now, so that OVN starts a new one.
    pub is_restarting: bool,
}

impl Replica {
    pub fn serving(&self) -> bool {
        self.problem.is_none()
    }

    pub fn carries(&self) -> bool {
        self.hops.iter().any(|hop| hop.carries)
    }

    /// Whether its agent drops what some list of destinations lacks.
    pub fn filters(&self) -> bool {
        self.pod.report.as_ref().is_some_and(|report| report.filter.is_some())
    }

    /// Those whose queries its agent takes.
    pub fn resolvers(&self) -> &[IpAddr] {
        self.pod.report.as_ref().map_or(&[], |report| &report.resolvers)
    }

    /// The state of its least healthy session.
    pub fn session(&self, bfd: bool) -> BfdState {
        let mut states = [BfdState::Down, BfdState::Starting, BfdState::Up].into_iter();
        let none = if bfd && self.hops.is_empty() { BfdState::Down } else { BfdState::Disabled };
        states.find(|state| self.hops.iter().any(|hop| hop.session == *state)).unwrap_or(none)
    }
}
