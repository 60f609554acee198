//! Logging in, and finding Neutron in the catalog.

use std::{collections::BTreeSet, time::Duration};

use hyper::{
    Method, StatusCode,
    header::{HeaderMap, HeaderValue},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Error, Tls, base_url,
    http::{Call, Http},
};

/// Assumed of a token that does not state its life.
const USUAL_LIFE: Duration = Duration::from_hours(1);

/// Keystone can lock an account after a few wrong passwords, and others may use the same account.
const FIRST_PAUSE: Duration = Duration::from_mins(5);
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Account {
    /// Ends in `/v3`.
    pub keystone: String,
    /// The body of the request for a token.
    pub login: Value,
    pub region: Option<String>,
    pub interface: String,
    pub tls: Tls,
}

#[derive(Clone)]
pub struct Session {
    pub token: HeaderValue,
    /// Ends in `/v2.0`.
    pub neutron: String,
    pub renew_at: Instant,
}

/// How the last attempt to log in went.
#[derive(Default)]
pub enum Login {
    #[default]
    NotTried,
    Accepted(Session),
    Refused {
        error: Error,
        at: Instant,
        pause: Duration,
    },
}

impl Login {
    /// A session other than the one that Neutron has `rejected`.
    pub async fn session(
        &mut self,
        account: &Account,
        http: &Http,
        rejected: Option<&Session>,
    ) -> Result<Session, Error> {
        let pause = match self {
            Self::Accepted(held)
                if Instant::now() < held.renew_at && rejected.is_none_or(|it| it.token != held.token) =>
            {
                return Ok(held.clone());
            }
            Self::Refused { error, at, pause } if at.elapsed() < *pause => return Err(error.clone()),
            Self::Refused { pause, .. } => (*pause * 2).min(LONGEST_PAUSE),
            _ => FIRST_PAUSE,
        };
        let result = account.log_in(http).await;
        match &result {
            Ok(session) => *self = Self::Accepted(session.clone()),
            Err(error @ Error::Unauthorized(_)) => {
                *self = Self::Refused { error: error.clone(), at: Instant::now(), pause }
            }
            Err(_) => {}
        }
        result
    }
}

impl Account {
    pub(super) async fn log_in(&self, http: &Http) -> Result<Session, Error> {
        let url = &format!("{}/auth/tokens", self.keystone);
        let (headers, body) = (HeaderMap::new(), Some(&self.login));
        let reply = http.send(&Call { service: "Keystone", method: Method::POST, url, headers, body }).await?;
        let token = reply.headers().get("x-subject-token").filter(|_| reply.status().is_success());
        let Some(mut token) = token.cloned() else {
            // Keystone's own message may quote the request, and so the password.
            let answer = format!("Keystone answered {} at {url}", reply.status().as_u16());
            return Err(match reply.status() {
                StatusCode::UNAUTHORIZED => {
                    Error::Unauthorized(format!("{answer}; check the credentials, the project and their domains"))
                }
                _ => Error::Other(format!("{answer}; check auth-url, and Keystone's log")),
            });
        };
        token.set_sensitive(true);
        let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let neutron = self.neutron(&body["token"]["catalog"]).map_err(Error::Other)?;
        Ok(Session { token, neutron, renew_at: Instant::now() + life(&body["token"]).unwrap_or(USUAL_LIFE) * 2 / 3 })
    }

    fn neutron(&self, catalog: &Value) -> Result<String, String> {
        let services = catalog.as_array().into_iter().flatten().filter(|service| service["type"] == "network");
        let all: Vec<_> = services.filter_map(|service| service["endpoints"].as_array()).flatten().collect();
        let region =
            |endpoint: &Value| endpoint["region_id"].as_str().or(endpoint["region"].as_str()).map(String::from);
        let fits = |endpoint: &&&Value| {
            endpoint["interface"] == self.interface && (self.region.is_none() || region(endpoint) == self.region)
        };
        let fitting: Vec<_> = all.iter().filter(fits).collect();
        let Some(chosen) = fitting.first().filter(|first| fitting.iter().all(|other| region(other) == region(first)))
        else {
            let describe = |endpoint: &&Value| {
                let interface = endpoint["interface"].as_str().unwrap_or_default();
                format!("{interface} in {}", region(endpoint).unwrap_or_default())
            };
            let offered = Vec::from_iter(all.iter().map(describe).collect::<BTreeSet<_>>()).join(", ");
            return Err(if all.is_empty() {
                "Keystone's catalog has no network service; check that tenant-id or tenant-name names a project".into()
            } else {
                format!("set os-endpoint-type and region to choose one of Neutron's endpoints: {offered}")
            });
        };
        let url = chosen["url"].as_str().and_then(base_url).ok_or("Neutron's address in the catalog is not a URL")?;
        Ok(format!("{}/v2.0", url.trim_end_matches("/v2.0")))
    }
}

/// Both ends are by Keystone's clock, so ours need not agree with it.
fn life(token: &Value) -> Option<Duration> {
    let time = |field: &str| token[field].as_str()?.parse::<Timestamp>().ok();
    time("expires_at")?.duration_since(time("issued_at")?).try_into().ok()
}
