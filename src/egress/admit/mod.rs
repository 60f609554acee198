//! The one set of rules for gateways, which the webhook, the controller and `postern check` share. No I/O.
//!
//! ```text
//! JSON of v2, v1 or kubeovn.io/v1 ── read ──> v2 spec ── rules ──> Spec
//!                                                          └─────> report ──> findings on the author's paths
//! ```

pub(super) mod approval;
mod balancing;
mod bgp;
mod defaults;
mod destinations;
mod egress_ips;
pub mod egress_pool;
#[cfg(test)]
pub(crate) mod fixtures;
mod gateway_index;
mod listed;
pub(crate) mod namespace_selectors;
mod neighbours;
mod ownership;
mod parse;
mod placement;
pub mod pods;
mod pools;
mod probe;
mod read;
mod report;
mod review;
mod routing;
mod selectors;
mod shape;
mod shared_addresses;
mod sides;
mod source_index;
mod subject;
mod surprises;
pub(crate) mod syntax;
mod tenancy;
mod tenant_limits;
#[cfg(test)]
mod tests;
mod traffic;
mod untranslated;
mod update;
mod workload;

use self::subject::{Subject, default_subnet, find, find_named, vpc};
pub(super) use self::{
    bgp::{of_conf as bgp_of_conf, unannounced},
    listed::listed,
    neighbours::ANOTHERS,
    ownership::{Ownership, has_withdrawn_replica, withdrawn},
    pools::unusable_pool,
    review::{Proposal, Reader, accepted, sources_only, stored},
    shared_addresses::AddressSharing,
    subject::internal_subnet,
    tenancy::{RequiredRights, refusals},
};
pub use self::{
    defaults::defaults,
    read::fails_schema,
    review::{review, schema_errors},
    subject::Config,
    tenant_limits::TenantLimits,
};
