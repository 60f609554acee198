//! Routers and ports.

use std::collections::BTreeSet;

use hyper::{
    Method, StatusCode,
    header::{HeaderMap, IF_MATCH},
};
use hyper_util::client::proxy::matcher::Matcher;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    Account, Error, Requests,
    http::{Call, Http},
    keystone::{Login, Session},
};

/// How often a list is read and written before a busier writer is left to it.
const ROUNDS: usize = 5;
const PORT_FIELDS: &str = "limit=500&fields=id&fields=network_id&fields=device_owner&fields=mac_address\
                           &fields=fixed_ips&fields=port_security_enabled&fields=allowed_address_pairs";

/// Spelled as Neutron holds it, because it removes a route only by that spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Route {
    pub destination: String,
    pub nexthop: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Pair {
    pub ip_address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac_address: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub id: String,
    pub network_id: String,
    pub device_owner: String,
    pub mac_address: String,
    pub fixed_ips: Vec<FixedIp>,
    #[serde(rename = "port_security_enabled")]
    pub security: Option<bool>,
    pub allowed_address_pairs: Vec<Pair>,
    revision_number: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct FixedIp {
    pub subnet_id: String,
    pub ip_address: String,
}

#[derive(Deserialize)]
pub struct Router {
    #[serde(default)]
    pub routes: Vec<Route>,
    revision_number: u64,
}

/// The optional extensions that the cloud has.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub atomic_routes: bool,
    pub pairs: bool,
}

pub struct Neutron {
    account: Account,
    http: Http,
    login: Mutex<Login>,
}

impl Neutron {
    pub fn new(account: Account, proxies: Matcher, requests: Requests) -> anyhow::Result<Self> {
        Ok(Self { http: Http::new(&account.tls, proxies, requests)?, account, login: Mutex::default() })
    }

    pub async fn features(&self) -> Result<Features, Error> {
        let extensions: Vec<Value> = self.get("extensions", "extensions").await?;
        let has = |alias: &str| extensions.iter().any(|extension| extension["alias"] == alias);
        if !has("extraroute") && !has("extraroute-atomic") {
            return Err(Error::Other("Neutron lacks the extension extraroute, so its routers take no routes".into()));
        }
        if !has("revision-if-match") {
            let cause = "Neutron lacks the extension revision-if-match, so a write could undo someone else's; ask the \
                         cloud's operator to enable the service plugin revisions";
            return Err(Error::Other(cause.into()));
        }
        Ok(Features { atomic_routes: has("extraroute-atomic"), pairs: has("allowed-address-pairs") })
    }

    pub async fn router(&self, id: &str) -> Result<Router, Error> {
        self.get(&format!("routers/{id}"), "router").await
    }

    /// Every port whose `field` is the id `value`.
    pub async fn ports(&self, field: &str, value: &str) -> Result<Vec<Port>, Error> {
        let (mut ports, mut asked) = (Vec::new(), BTreeSet::new());
        let mut query = format!("{field}={value}&{PORT_FIELDS}");
        while asked.insert(query.clone()) {
            let mut page = self.call(Method::GET, &format!("ports?{query}"), None, None).await?;
            ports.extend(decode::<Vec<Port>>(&mut page, "ports")?);
            let next = page["ports_links"].as_array().into_iter().flatten().find(|link| link["rel"] == "next");
            let Some(next) = next else { return Ok(ports) };
            // Only the link's query is used. So the token goes to no other origin, and a Neutron that does not know
            // its own public address still works.
            let Some((_, next)) = next["href"].as_str().and_then(|href| href.split_once('?')) else { break };
            query = next.into();
        }
        Err(Error::Other("Neutron's links to the next page of ports lead nowhere".into()))
    }

    pub async fn add_routes(&self, id: &str, routes: &[Route], features: Features) -> Result<(), Error> {
        if features.atomic_routes {
            return self.put_routes(&format!("routers/{id}/add_extraroutes"), routes, None).await;
        }
        let edit = |old: &[Route]| old.iter().chain(routes.iter().filter(|new| !old.contains(new))).cloned().collect();
        self.replace_routes(id, edit).await
    }

    pub async fn remove_routes(&self, id: &str, routes: &[Route], features: Features) -> Result<(), Error> {
        if features.atomic_routes {
            return self.put_routes(&format!("routers/{id}/remove_extraroutes"), routes, None).await;
        }
        self.replace_routes(id, |old| old.iter().filter(|old| !routes.contains(old)).cloned().collect()).await
    }

    async fn replace_routes(&self, id: &str, edit: impl Fn(&[Route]) -> Vec<Route>) -> Result<(), Error> {
        uncontested(|| async {
            let present = self.router(id).await?;
            let routes = edit(&present.routes);
            if routes == present.routes {
                return Ok(());
            }
            self.put_routes(&format!("routers/{id}"), &routes, Some(present.revision_number)).await
        })
        .await
    }

    async fn put_routes(&self, path: &str, routes: &[Route], revision: Option<u64>) -> Result<(), Error> {
        self.call(Method::PUT, path, Some(&json!({"router": {"routes": routes}})), revision).await.map(drop)
    }

    /// Gives a port the pairs that `edit` makes of its present state. Returns `None` if the port is gone.
    pub async fn replace_pairs(&self, id: &str, edit: impl Fn(&Port) -> Vec<Pair>) -> Result<Option<()>, Error> {
        let path = &format!("ports/{id}");
        let result = uncontested(|| async {
            let port: Port = self.get(path, "port").await?;
            let pairs = edit(&port);
            if pairs == port.allowed_address_pairs {
                return Ok(());
            }
            // Any other field would overwrite what the port has, such as its security groups.
            let body = json!({"port": {"allowed_address_pairs": pairs}});
            self.call(Method::PUT, path, Some(&body), Some(port.revision_number)).await.map(drop)
        });
        match result.await {
            Err(Error::Refused { kind, .. }) if kind == "PortNotFound" => Ok(None),
            other => other.map(Some),
        }
    }

    async fn get<T: DeserializeOwned>(&self, path: &str, field: &str) -> Result<T, Error> {
        decode(&mut self.call(Method::GET, path, None, None).await?, field)
    }

    /// Logs in again, once, if the token is refused.
    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        revision: Option<u64>,
    ) -> Result<Value, Error> {
        let mut refused = None;
        loop {
            let session = self.login.lock().await.session(&self.account, &self.http, refused.as_ref()).await?;
            let mut headers = HeaderMap::new();
            headers.insert("x-auth-token", session.token.clone());
            // Neutron ignores a bare number.
            let condition = revision.and_then(|number| format!("revision_number={number}").try_into().ok());
            headers.extend(condition.map(|condition| (IF_MATCH, condition)));
            let url = &format!("{}/{path}", session.neutron);
            let reply =
                self.http.send(&Call { service: "Neutron", method: method.clone(), url, headers, body }).await?;
            let (status, reply) = (reply.status(), serde_json::from_slice(reply.body()).unwrap_or_default());
            match status {
                StatusCode::UNAUTHORIZED if refused.is_none() => refused = Some(session),
                _ if status.is_success() => return Ok(reply),
                _ => return Err(refusal(status, &reply, &session)),
            }
        }
    }
}

/// Repeats a read and its write while someone else writes between the two.
async fn uncontested<F: Future<Output = Result<(), Error>>>(attempt: impl Fn() -> F) -> Result<(), Error> {
    for _ in 0..ROUNDS {
        match attempt().await {
            Err(error) if error.is(StatusCode::PRECONDITION_FAILED) => {}
            other => return other,
        }
    }
    Err(Error::Other(format!("another writer changed it between our read and our write, {ROUNDS} times in a row")))
}

fn decode<T: DeserializeOwned>(reply: &mut Value, field: &str) -> Result<T, Error> {
    let value = reply.get_mut(field).and_then(|value| serde_json::from_value(value.take()).ok());
    value.ok_or_else(|| {
        Error::Other(format!("Neutron's reply has no readable {field}; check its address in the catalog"))
    })
}

/// Only Neutron's own kind of error is quoted: a proxy's page may hold the request's headers.
fn refusal(status: StatusCode, reply: &Value, session: &Session) -> Error {
    let token = String::from_utf8_lossy(session.token.as_bytes());
    let text = |field| reply["NeutronError"][field].as_str().unwrap_or_default().replace(&*token, "…");
    let (kind, mut message) = (text("type"), text("message"));
    message.truncate(message.floor_char_boundary(400));
    let advice = match &*kind {
        "OverQuota" => " Ask the cloud's operator to raise the project's quota.",
        "RoutesExhausted" => " Ask the cloud's operator to raise max_routes.",
        "AllowedAddressPairExhausted" => {
            " Remove a pair, or ask the cloud's operator to raise max_allowed_address_pair."
        }
        "RouterNotFound" => " Check the router id, the project and the region.",
        _ => "",
    };
    let detail =
        if kind.is_empty() { String::new() } else { format!(" {kind}: {}.{advice}", message.trim_end_matches('.')) };
    Error::Refused { status, kind, detail }
}
