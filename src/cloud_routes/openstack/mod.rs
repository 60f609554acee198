//! As much of Keystone and Neutron as routes need.
//!
//! It stands on hyper and rustls, which the Kubernetes client already brings. An OpenStack SDK or a general HTTP
//! client would add a large tree of crates for eight requests, and would follow redirects with the token.

#![allow(clippy::disallowed_methods, reason = "a client reads the clock")]

mod http;
mod keystone;
mod neutron;
mod proxy;
#[cfg(test)]
mod tests;
mod tls;

use hyper::{StatusCode, Uri};

pub use self::{
    http::Requests,
    keystone::Account,
    neutron::{Features, Neutron, Pair, Port, Route},
    tls::Tls,
};

/// Its text is safe for logs and events.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("Neutron answered {}{detail}", status.as_u16())]
    Refused { status: StatusCode, kind: String, detail: String },
    /// Keystone does not accept the credentials.
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Other(String),
}

impl Error {
    fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }

    pub fn is_forbidden(&self) -> bool {
        self.is(StatusCode::FORBIDDEN)
    }

    /// Whether the fault is in what was asked, so that asking for less may succeed.
    pub fn blames_request(&self) -> bool {
        self.is(StatusCode::BAD_REQUEST) || self.is(StatusCode::CONFLICT)
    }

    /// Whether the router takes no more routes. Older releases have a fixed limit, and newer ones a quota.
    pub fn is_router_full(&self) -> bool {
        matches!(self, Self::Refused { kind, .. } if kind == "RoutesExhausted" || kind == "OverQuota")
    }
}

/// An HTTP or HTTPS address that paths can be appended to, and that holds no password.
pub fn base_url(text: &str) -> Option<&str> {
    let uri: Uri = text.parse().ok()?;
    let plain = !uri.authority()?.as_str().contains('@') && !text.contains(['?', '#']);
    (plain && matches!(uri.scheme_str()?, "http" | "https")).then(|| text.trim_end_matches('/'))
}
