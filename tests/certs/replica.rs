//! One webhook server with its certificate upkeep, and rules that allow everything.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    http::{HeaderValue, header::CONNECTION},
    middleware::map_response,
    response::Response,
};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use postern::{
    api::Findings,
    egress::Converter,
    webhook::{self, Admission, Request, Routes, Token},
};
use prometheus_client::registry::Registry;
use rustls::{
    pki_types::CertificateDer,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use webhook_certs::Certificates;

pub fn token() -> Token {
    tokio::sync::watch::channel(Some("token".into())).1
}

pub struct Replica {
    pub certificates: Arc<Certificates>,
    pub address: SocketAddr,
    recorder: Arc<Recorder>,
    _running: DropGuard,
}

impl Replica {
    pub async fn start(certificates: Certificates) -> Self {
        let (certificates, stop) = (Arc::new(certificates), CancellationToken::new());
        let recorder = Arc::new(Recorder { inner: certificates.resolver(), shown: Mutex::default() });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        // A connection that is kept open would hide a certificate that the API server does not trust.
        let close = map_response(async |mut response: Response| {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            response
        });
        let admitting = Routes::new(&mut Registry::default()).with_token(Some(token()));
        let admitting = admitting.admission("egress", Arc::new(Allow));
        let router = admitting.conversion(Arc::new(Converter)).into_router().layer(close);
        tokio::spawn(webhook::serve(listener, recorder.clone(), router, stop.clone()));
        tokio::spawn(stop.clone().run_until_cancelled_owned(Arc::clone(&certificates).run()));
        Self { certificates, address, recorder, _running: stop.drop_guard() }
    }

    /// The certificates that it has shown to the API server, oldest first.
    pub fn shown(&self) -> Vec<CertificateDer<'static>> {
        self.recorder.shown.lock().clone()
    }
}

#[derive(Debug)]
struct Recorder {
    inner: Arc<dyn ResolvesServerCert>,
    shown: Mutex<Vec<CertificateDer<'static>>>,
}

impl ResolvesServerCert for Recorder {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut shown = self.shown.lock();
        let key = self.inner.resolve(hello)?;
        if shown.last() != key.cert.first() {
            shown.push(key.cert[0].clone());
        }
        Some(key)
    }
}

struct Allow;

impl Admission for Allow {
    fn validate<'a>(&'a self, _: &'a Request) -> BoxFuture<'a, Findings> {
        Box::pin(async { Findings::default() })
    }

    fn mutate(&self, _: &Request, _: &mut Value) {}
}
