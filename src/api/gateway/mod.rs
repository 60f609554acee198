//! `VpcEgressGateway`, in the group `postern.dev`.

mod convert;
pub(crate) mod counterpart;
pub mod limits;
mod names;
pub mod observability;
pub mod schema;
pub mod status;
pub mod v1;
pub mod v2;

pub use convert::{NAMESPACE_SELECTOR, UnknownVersion, convert, note, pod_sources, up};

pub use names::*;
