//! What the pod's kernel should be set to, given the settings and the interfaces.

pub mod drain;
pub mod firewall;
pub mod interfaces;
pub mod marks;
pub mod probe;
pub mod routing;
pub mod source_limits;
