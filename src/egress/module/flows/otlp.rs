//! Posts records to an OpenTelemetry collector, as logs in OTLP over HTTP.

use std::{io::ErrorKind, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use axum::body::{Body, Bytes, to_bytes};
use hyper::{
    Request, StatusCode, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use opentelemetry_proto::tonic::{
    collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse},
    common::v1::{AnyValue, KeyValue, any_value::Value},
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber},
    resource::v1::Resource,
};
use parking_lot::Mutex;
use prost::Message;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::sync::mpsc::Receiver;

use crate::egress::flows::{Line, Loss, Record, Store};

/// About 1.5 MB, which is well below what collectors take by default.
const RECORDS_AT_ONCE: usize = 2000;
/// A request that is not full is followed by a pause, so that few records do not make many requests.
const GATHERING: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const MOST_REPLY_BYTES: usize = 1 << 20;

type Http = Client<HttpsConnector<HttpConnector>, Body>;

pub struct Exporter {
    pub uri: Uri,
    pub secret: Option<PathBuf>,
    pub store: Arc<Mutex<Store>>,
}

struct Unsent {
    queue: Receiver<Arc<Record>>,
    records: Vec<Arc<Record>>,
}

/// No scrape would see a counter any more.
impl Drop for Unsent {
    fn drop(&mut self) {
        let lost = self.queue.len() + self.records.len();
        if lost > 0 {
            tracing::warn!(lost, "stopping with flow records that the collector has not taken");
        }
    }
}

impl Exporter {
    pub async fn run(self, queue: Receiver<Arc<Record>>) {
        let (Unsent { queue, records }, mut client) = (&mut Unsent { queue, records: Vec::new() }, None);
        while queue.recv_many(records, RECORDS_AT_ONCE).await > 0 {
            let (body, mut pause) = (Bytes::from(request(records).encode_to_vec()), GATHERING);
            let refused = loop {
                let posted = tokio::time::timeout(TIMEOUT, self.post(&mut client, body.clone())).await;
                match posted.context("it did not answer").flatten() {
                    Ok(refused) => break refused,
                    Err(error) => {
                        tracing::warn!(error = format!("{error:#}"), "cannot send flow records to the collector");
                    }
                }
                // A new client reads the Secret again.
                client = None;
                tokio::time::sleep(pause.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            };
            // The collector does not say which.
            self.store.lock().lose(records.iter().take(refused), Loss::Otlp);
            if std::mem::take(records).len() < RECORDS_AT_ONCE {
                tokio::time::sleep(GATHERING).await;
            }
        }
    }

    /// Returns how many records the collector will never take. An error may pass.
    async fn post(&self, client: &mut Option<Http>, body: Bytes) -> anyhow::Result<usize> {
        let client = match client {
            Some(client) => client,
            None => client.insert(self.client()?),
        };
        let mut request = Request::post(&self.uri).header(CONTENT_TYPE, "application/x-protobuf");
        if let Some(text) = self.read("authorization")? {
            let mut value =
                HeaderValue::from_bytes(text.trim_ascii()).context("the Secret's authorization is not one line")?;
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        let (parts, reply) = client.request(request.body(body.into())?).await?.into_parts();
        let reply = to_bytes(Body::new(reply), MOST_REPLY_BYTES).await?;
        let (count, cause) = match parts.status {
            status if status.is_success() => {
                let partial =
                    ExportLogsServiceResponse::decode(reply).unwrap_or_default().partial_success.unwrap_or_default();
                (partial.rejected_log_records.try_into().unwrap_or_default(), partial.error_message)
            }
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => (usize::MAX, status.to_string()),
            // OTLP would give up on a wrong password or path too, but those get mended, and the records can wait.
            status => bail!("{} answered {status}", self.uri),
        };
        if count > 0 {
            tracing::warn!(cause, "the collector refused flow records");
        }
        Ok(count)
    }

    fn client(&self) -> anyhow::Result<Http> {
        let mut roots = RootCertStore::empty();
        let (trusted, _) = roots.add_parsable_certificates(match self.read("ca.crt")? {
            Some(pem) => CertificateDer::pem_slice_iter(&pem).map_while(Result::ok).collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        if trusted == 0 && self.uri.scheme_str() == Some("https") {
            bail!("there is no CA to trust; put one as PEM into the Secret's ca.crt");
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(webhook_certs::crypto_provider()));
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Client::builder(TokioExecutor::new()).build(connector))
    }

    fn read(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        match self.secret.as_ref().map(|folder| std::fs::read(folder.join(key))).transpose() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map_err(|error| anyhow!("cannot read the Secret's {key}: {error}")),
        }
    }
}

fn attribute((key, value): (&str, Value)) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

fn request(records: &[Arc<Record>]) -> ExportLogsServiceRequest {
    let attributes = vec![attribute(("service.name", Value::StringValue("postern".into())))];
    let logs = ResourceLogs {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_logs: vec![ScopeLogs { log_records: records.iter().map(|it| log(it)).collect(), ..ScopeLogs::default() }],
        ..ResourceLogs::default()
    };
    ExportLogsServiceRequest { resource_logs: vec![logs] }
}

/// The body is the line that the log has. The attributes are what one would search by, under OpenTelemetry's usual names.
fn log(record: &Record) -> LogRecord {
    let line = record.line();
    let body = Value::StringValue(line.json().trim_end().into());
    let Line { id, gateway, protocol, source, egress, destination, .. } = line;
    let texts = [
        ("log.record.uid", Some(id)),
        ("postern.gateway", gateway),
        ("network.transport", Some(protocol.to_lowercase())),
        ("k8s.namespace.name", source.namespace),
        ("k8s.pod.name", source.pod),
        ("source.address", Some(source.ip.to_string())),
        ("postern.egress.address", egress.map(|it| it.ip.to_string())),
        ("postern.verdict", Some(if record.is_denied { "denied" } else { "forwarded" }.into())),
        ("destination.address", Some(destination.ip.to_string())),
    ];
    let texts = texts.into_iter().filter_map(|(key, text)| Some((key, Value::StringValue(text?))));
    let ports = [
        ("source.port", Some(source.port)),
        ("postern.egress.port", egress.map(|it| it.port)),
        ("destination.port", Some(destination.port)),
    ];
    let ports = ports.into_iter().filter_map(|(key, port)| Some((key, Value::IntValue(port?.into()))));
    LogRecord {
        time_unix_nano: record.start,
        observed_time_unix_nano: record.end.unwrap_or_default(),
        severity_number: SeverityNumber::Info.into(),
        event_name: "postern.flow".into(),
        body: Some(AnyValue { value: Some(body) }),
        attributes: texts.chain(ports).map(attribute).collect(),
        ..LogRecord::default()
    }
}
