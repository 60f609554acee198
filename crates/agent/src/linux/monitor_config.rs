//! What the gateway probe and the BFD speaker are told, and what the probe reports.

use std::net::IpAddr;

use crate::protocol::Mac;
use crate::protocol::bfd::Timers;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MonitorConfig {
    /// `None` while the family cannot be forwarded, which silences BFD.
    pub target: Option<Target>,
    pub endpoints: Option<Endpoints>,
    pub timers: Option<Timers>,
}

/// What is known of the external gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reachability {
    #[default]
    Unknown,
    Answering,
    Silent,
}

/// An external side whose link is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub link: u32,
    pub mac: Option<Mac>,
    pub address: IpAddr,
    pub gateway: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoints {
    pub local: IpAddr,
    pub peer: IpAddr,
}
