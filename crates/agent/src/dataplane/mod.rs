//! What the pod's kernel should be set to, given the settings and the interfaces.

pub mod bgp;
pub mod dns;
pub mod drain;
pub mod filter;
pub mod firewall;
pub mod interfaces;
pub mod marks;
mod nft_text;
pub mod probe;
pub mod routing;
pub mod source_limits;
