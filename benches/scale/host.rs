//! A child process with Postern's webhook server, its rules and its caches, and the routes that serve as floors.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{Json, body::Bytes, routing::post};
use base64::{Engine, engine::general_purpose::STANDARD};
use lab::Json as _;
use postern::{
    api::gateway::APPROVAL,
    egress::{ADMISSION_INPUTS, Admitter, PLANNING_INPUTS, Tenancy, admit},
    runtime::{Store, Watches},
    webhook::{self, Routes},
};
use prometheus_client::registry::Registry;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Builder};
use tokio_util::sync::CancellationToken;

use crate::{
    admission::{dry_run, newcomer},
    objects::{ROUTER, SWITCH},
    stage::{Stage, connect},
};

/// The first argument of the child.
pub const ROLE: &str = "host";
pub const VALIDATE: &str = "/validate/egress";
pub const READ: &str = "/read";
pub const ALLOW: &str = "/allow";
/// Allows all, with the patch that Postern gives the benchmark's gateways.
pub const PATCH: &str = "/patch";

/// The variable in which the child gets Postern's approval of those gateways, which is part of that patch.
const SIGNATURE: &str = "SIGNATURE";

pub struct Host {
    child: Child,
    pub port: u16,
    /// In PEM. It is its own CA.
    pub certificate: Vec<u8>,
}

impl Host {
    /// Returns once the caches are synced.
    pub fn start(stage: &Stage) -> Result<Self> {
        let server = &stage.sandbox.server;
        let mut command = Command::new(env::current_exe()?);
        command.env(SIGNATURE, dry_run(stage, &newcomer(stage))?.annotation(APPROVAL));
        command.arg(ROLE).arg(server.kubeconfig("postern")).arg(server.folder());
        let certificate = fs::read(server.folder().join("server.crt"))?;
        let mut host =
            Self { child: command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?, port: 0, certificate };
        let line = host.child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        host.port = line.context("the webhook's process ended")??.parse()?;
        Ok(host)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Prints its port, and serves until its input ends.
pub fn run(kubeconfig: &Path, folder: &Path) -> Result<()> {
    // As many as `postern serve` takes.
    let threads = std::thread::available_parallelism()?.get().clamp(2, 4);
    let runtime = Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(async {
        let rules = Arc::new(admitter(kubeconfig).await?);
        let router = Routes::new(&mut Registry::default()).admission("egress", rules).into_router();
        let router = router.route(READ, post(|_: Bytes| async { "{}" })).route(ALLOW, post(allow));
        let router = router.route(PATCH, post(patch));
        let chain = vec![CertificateDer::from_pem_file(folder.join("server.crt"))?];
        let key = PrivateKeyDer::from_pem_file(folder.join("server.key"))?;
        let resolver = SingleCertAndKey::from(CertifiedKey::from_der(chain, key, &webhook_certs::crypto_provider())?);
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?.port());
        tokio::spawn(webhook::serve(listener, Arc::new(resolver), router, CancellationToken::new()));
        anyhow::Ok(())
    })?;
    Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?)
}

/// Watches what the rules read in `manage` mode, pods included.
async fn admitter(kubeconfig: &Path) -> Result<Admitter> {
    let (client, store) = (connect(kubeconfig).await?, Store::default());
    let watches = Watches::new(client.clone(), store.clone(), None);
    watches.watch(&[ADMISSION_INPUTS, PLANNING_INPUTS].concat());
    let synced = async {
        while watches.health().iter().any(|watch| !watch.stale.is_zero()) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(lab::PATIENCE, synced).await.context("the caches did not fill")?;
    Ok(Admitter::new(store.cluster, client, admit::Config::default(), Tenancy::default()))
}

#[derive(Deserialize)]
struct Review {
    request: Identity,
}

#[derive(Deserialize)]
struct Identity {
    uid: String,
}

async fn allow(Json(review): Json<Review>) -> Json<Value> {
    let response = json!({"uid": review.request.uid, "allowed": true});
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

async fn patch(review: Json<Review>) -> Json<Value> {
    static DEFAULTS: LazyLock<String> = LazyLock::new(|| {
        let add = |path, value: Value| json!({"op": "add", "path": path, "value": value});
        let approval = add("/metadata/annotations", json!({APPROVAL: env::var(SIGNATURE).unwrap()}));
        STANDARD.encode(
            json!([approval, add("/spec/internal/subnet", json!(SWITCH)), add("/spec/vpc", json!(ROUTER))]).to_string(),
        )
    });
    let mut answer = allow(review).await;
    answer["response"]["patchType"] = json!("JSONPatch");
    answer["response"]["patch"] = json!(*DEFAULTS);
    answer
}
