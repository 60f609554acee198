//! Users who have only the role `edit`, each in one locked-down namespace.

mod own_gateway;
mod refusals;
mod restore;
mod tenant;

pub use self::tenant::Tenant;
