//! What stands in the way of a write, as far as the cache can tell.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::api::Key;

/// Why an owner's rows cannot be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("OVN has no logical router {0:?}; check that the VPC exists and is ready")]
    MissingRouter(String),
    #[error("OVN has several logical routers named {0:?}; remove all but one")]
    AmbiguousRouter(String),
    #[error("OVN's {table} row {key:?} was not made by Postern; remove it, or whatever made it")]
    Foreign { table: &'static str, key: String },
    #[error("OVN's {table} row {key:?} is in use by the gateway {owner}")]
    Taken { table: &'static str, key: String, owner: Key },
    #[error("OVN's {table} row {key:?} belongs to the Network {owner}; choose another name")]
    NameInUse { table: &'static str, key: String, owner: Key },
    #[error(
        "OVN already has a switch {switch:?} with {found}, so it is left alone; choose another name, or give the \
         Network that subnet and gateway to adopt it"
    )]
    Unlike { switch: String, found: String },
    #[error("the switch {switch:?} still has ports attached, such as {port:?}; remove their pods first")]
    Occupied { switch: String, port: String },
    #[error("the switch {switch:?} has ports attached, such as {port:?}, whose pods use {gateway}; remove them first")]
    GatewayInUse { switch: String, port: String, gateway: IpAddr },
    #[error("{subnet} overlaps {other} of the router's port {port:?}; choose another range")]
    Overlap { subnet: IpNet, other: IpNet, port: String },
    #[error("the plan is invalid: {0}")]
    Invalid(String),
}
