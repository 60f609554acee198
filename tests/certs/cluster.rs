//! The lab's throwaway API server, for asynchronous tests.

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use lab::ApiServer;
use serde_json::Value;
use tokio::process::Command;

use crate::tools::{NAMESPACE, output};

pub struct Cluster {
    server: ApiServer,
    pub admin: Client,
    /// Has only what the chart grants to its service account.
    pub postern: Client,
}

impl Cluster {
    pub async fn start() -> Self {
        let _ = webhook_certs::crypto_provider().install_default();
        let _ = tracing_subscriber::fmt().with_env_filter("webhook_certs=info").with_test_writer().try_init();
        let server = tokio::task::spawn_blocking(ApiServer::start).await.unwrap().unwrap();
        Self { admin: client(&server, "admin").await, postern: client(&server, "postern").await, server }
    }

    /// Runs `kubectl` or `helm` as the administrator.
    pub async fn run(&self, program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut command = Command::from(self.server.command(program));
        output(command.args(["--namespace", NAMESPACE]).args(arguments), input).await
    }

    pub async fn apply(&self, manifests: &str) {
        self.run("kubectl", &["apply", "--server-side", "--filename=-"], manifests).await.unwrap();
    }

    pub async fn get(&self, path: &str) -> Result<Value, String> {
        self.send("GET", path, &Value::Null).await
    }

    /// A `PATCH` is a merge patch.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = axum::http::Request::builder().method(method).uri(path).header("content-type", media_type);
        self.admin.request(request.body(body).unwrap()).await.map_err(|error| error.to_string())
    }
}

async fn client(server: &ApiServer, user: &str) -> Client {
    let kubeconfig = Kubeconfig::read_from(server.kubeconfig(user)).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    // A retry would hide a failed request.
    config.default_retry = false;
    Client::try_from(config).unwrap()
}
