//! Validation over TLS under load, against a route of the same server that only reads the body.

use std::{
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kube::{api::PostParams, core::Request};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{
    figures::{Figures, percentile},
    host::{Host, READ, VALIDATE},
    objects,
    stage::Stage,
};

const CLIENTS: usize = 32;
/// The two routes take turns, so that both meet the same noise.
const TURNS: usize = 8;
const TURN: Duration = Duration::from_millis(400);

pub fn measure(figures: &mut Figures, stage: &Stage, host: &Host) -> Result<()> {
    let body = review(&dry_run(stage, &newcomer(stage))?).to_string();
    let request = |path| request(path, &body);
    let [posterns, floors] = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut clients =
            try_join_all((0..CLIENTS).map(|_| Client::connect(host.port, &host.certificate, "127.0.0.1".into())))
                .await?;
        let verdict = clients[0].ask(&request(VALIDATE)).await?;
        let response = &serde_json::from_slice::<Value>(&verdict)?["response"];
        ensure!(response["allowed"] == true && response["warnings"].is_null(), "the verdict is {response}");
        let mut times = [Vec::new(), Vec::new()];
        for turn in 0..=TURNS {
            for (times, (path, answer)) in times.iter_mut().zip([(VALIDATE, &verdict[..]), (READ, b"{}")]) {
                let (request, end) = (request(path), Instant::now() + TURN);
                let tasks = clients.drain(..).map(|it| tokio::spawn(it.press(request.clone(), answer.to_vec(), end)));
                for finished in try_join_all(tasks).await? {
                    let (client, taken) = finished?;
                    clients.push(client);
                    // The first turn warms up.
                    times.extend(taken.into_iter().filter(|_| turn > 0));
                }
            }
        }
        Ok(times)
    })?;
    figures.set("admission_requests", posterns.len());
    figures.set("admission_floor_requests", floors.len());
    figures.ratio("admission_p99", percentile(posterns, 99), percentile(floors, 99));
    Ok(())
}

pub fn request(path: &str, body: &str) -> String {
    let headers = format!("host: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}

/// One more gateway, in a namespace that has gateways and pods.
pub fn newcomer(stage: &Stage) -> Value {
    objects::gateway(stage.gateways, &objects::namespace(0))
}

/// Returns the gateway as it would be stored.
pub fn dry_run(stage: &Stage, gateway: &Value) -> Result<Value> {
    let path = format!("/apis/postern.dev/v2/namespaces/{}/vpcegressgateways", objects::namespace(0));
    let params = PostParams { dry_run: true, field_manager: Some("kubectl-create".into()) };
    let request = Request::new(path).create(&params, serde_json::to_vec(gateway)?)?;
    stage.sandbox.api.run(|client| async move { client.request(request).await })
}

/// What the API server sends to validate a creation.
pub fn review(gateway: &Value) -> Value {
    let kind = json!({"group": "postern.dev", "version": "v2", "kind": "VpcEgressGateway"});
    let resource = json!({"group": "postern.dev", "version": "v2", "resource": "vpcegressgateways"});
    let request = json!({
        "uid": "705ab4f5-6393-11e8-b7cc-42010a800002",
        "kind": kind, "resource": resource, "requestKind": kind, "requestResource": resource,
        "name": gateway["metadata"]["name"], "namespace": gateway["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": {"username": "admin", "uid": "1", "groups": ["system:masters", "system:authenticated"]},
        "object": gateway, "oldObject": null, "dryRun": false,
        "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions", "fieldManager": "kubectl-create"},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

/// As little of an HTTP client as will do, because its work is part of both times.
pub struct Client(BufReader<TlsStream<TcpStream>>);

impl Client {
    pub async fn connect(port: u16, ca: &[u8], name: String) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca)?)?;
        let config = ClientConfig::builder_with_provider(Arc::new(webhook_certs::crypto_provider()));
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let stream = TlsConnector::from(Arc::new(config)).connect(name.try_into()?, stream).await?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Sends each request as soon as the last is answered.
    async fn press(mut self, request: String, answer: Vec<u8>, end: Instant) -> Result<(Self, Vec<Duration>)> {
        let mut times = Vec::new();
        while let Some(began) = Some(Instant::now()).filter(|now| *now < end) {
            let body = self.ask(&request).await?;
            times.push(began.elapsed());
            ensure!(body == answer, "one answer was {}", String::from_utf8_lossy(&body));
        }
        Ok((self, times))
    }

    pub async fn ask(&mut self, request: &str) -> Result<Vec<u8>> {
        self.0.write_all(request.as_bytes()).await?;
        self.0.flush().await?;
        let mut head = String::with_capacity(256);
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head).await? > 0, "the server closed the connection");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
        let mut body = vec![0; length.parse()?];
        self.0.read_exact(&mut body).await?;
        Ok(body)
    }
}
