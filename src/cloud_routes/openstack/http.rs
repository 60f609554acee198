//! One request, with a deadline, a size limit and retries. Redirects are not followed.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use hyper::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER, USER_AGENT},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::{legacy::Client, proxy::matcher::Matcher},
    rt::TokioExecutor,
};
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde_json::Value;

use super::{Error, Tls, proxy::Connector};

const DEADLINE: Duration = Duration::from_mins(1);
const REPLY_BYTES: usize = 32 << 20;
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// Requests by service, method and status code.
pub type Requests = Family<[(&'static str, String); 3], Counter>;

pub struct Http {
    client: Client<HttpsConnector<Connector>, Body>,
    requests: Requests,
    pub deadline: Duration,
}

pub struct Call<'a> {
    pub service: &'static str,
    pub method: Method,
    pub url: &'a str,
    pub headers: HeaderMap,
    pub body: Option<&'a Value>,
}

impl Http {
    pub fn new(tls: &Tls, proxies: Matcher, requests: Requests) -> anyhow::Result<Self> {
        let tls = HttpsConnectorBuilder::new().with_tls_config(tls.config()?);
        let connector = tls.https_or_http().enable_http1().wrap_connector(Connector(proxies.into()));
        Ok(Self { client: Client::builder(TokioExecutor::new()).build(connector), requests, deadline: DEADLINE })
    }

    /// Every call that this module makes is safe to repeat.
    pub async fn send(&self, call: &Call<'_>) -> Result<Response<Bytes>, Error> {
        for attempt in 0..RETRIES {
            let asked = match self.once(call).await {
                Ok(reply) if !is_passing(reply.status()) => return Ok(reply),
                Ok(reply) => retry_after(reply.headers()),
                Err(_) => None,
            };
            let pause = (FIRST_PAUSE * 2u32.pow(attempt)).mul_f64(1.0 + fastrand::f64() / 2.0);
            tokio::time::sleep(asked.unwrap_or_default().clamp(pause, LONGEST_PAUSE)).await;
        }
        self.once(call).await
    }

    async fn once(&self, call: &Call<'_>) -> Result<Response<Bytes>, Error> {
        let reply = tokio::time::timeout(self.deadline, self.exchange(call)).await;
        let reply = reply.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within {:?}", self.deadline)));
        let code = reply.as_ref().map_or("none".into(), |reply| reply.status().as_str().to_owned());
        let labels = [("service", call.service.to_lowercase()), ("method", call.method.to_string()), ("code", code)];
        self.requests.get_or_create(&labels).inc();
        reply.map_err(|error| {
            let (url, cause) = (call.url.split('?').next().unwrap_or_default(), format!("{error:#}"));
            let hint = if cause.contains("UnknownIssuer") { "; set ca-file to the cloud's CA" } else { "" };
            Error::Other(format!("cannot reach {} at {url}: {cause}{hint}", call.service))
        })
    }

    async fn exchange(&self, call: &Call<'_>) -> anyhow::Result<Response<Bytes>> {
        let json = HeaderValue::from_static("application/json");
        let request = Request::builder().method(&call.method).uri(call.url).header(ACCEPT, &json);
        let request = request.header(USER_AGENT, concat!("postern/", env!("CARGO_PKG_VERSION")));
        let mut request = match call.body {
            Some(body) => request.header(CONTENT_TYPE, json).body(body.to_string().into())?,
            None => request.body(Body::empty())?,
        };
        request.headers_mut().extend(call.headers.clone());
        let (head, body) = self.client.request(request).await?.into_parts();
        Ok(Response::from_parts(head, to_bytes(Body::new(body), REPLY_BYTES).await?))
    }
}

fn is_passing(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}
