//! A throwaway API server with `postern serve` beside it, for suites that need no nodes.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let sandbox = lab::Sandbox::start()?;
//! sandbox.define(&["gateways.multicluster.crd.antrea.io"])?;
//! let postern = sandbox.serve(&["modules.gatewayNode.mode=observe"])?;
//! postern.until_logged("would change")?;
//! # Ok(())
//! # }
//! ```

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::addresses::{RELEASE, RELEASE_NAMESPACE};
use crate::api::{Api, Json, Kind};
use crate::api_server::{ApiServer, Daemon, free_ports, tool};
use crate::handle::Lab;
use crate::process::Run;
use crate::state::{checkout, replace, setting};
use crate::wait::eventually;

pub struct Sandbox {
    /// Acts as the administrator.
    pub api: Api,
    pub server: ApiServer,
}

impl Sandbox {
    pub fn start() -> Result<Self> {
        let server = ApiServer::start()?;
        Ok(Self { api: Api::connect(&server.kubeconfig("admin"))?, server })
    }

    /// Installs other projects' CRDs by name, and waits until they are served.
    pub fn define(&self, names: &[&str]) -> Result<()> {
        self.server.apply(&definitions(names)?)?;
        self.server.command("kubectl").args(["wait", "--for=condition=Established", "crd", "--all"]).run().map(drop)
    }

    /// Applies the chart, and runs [`Lab::postern`] as its Deployment would, with the service account's rights and
    /// the mounted Secrets. `settings` are Helm's `key=value`; egress is off unless they say otherwise.
    ///
    /// The API server takes a moment more to call new webhooks, so wait for a first refusal with `eventually`.
    pub fn serve(&self, settings: &[&str]) -> Result<Postern> {
        let [webhook, metrics] = free_ports()?;
        let mut helm = tool("helm");
        helm.args(["template", RELEASE, "--namespace", RELEASE_NAMESPACE]).arg(checkout().join("charts/postern"));
        helm.arg(format!(
            "--set=preflight.enabled=false,modules.egress.mode=off,log.format=text,ports.webhook={webhook},ports.metrics={metrics}"
        ));
        let rendered = helm.args(settings.iter().map(|setting| format!("--set={setting}"))).run()?;
        self.server.apply(&on_loopback(&rendered, webhook))?;

        let deployment = self.api.get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?;
        let pod = &deployment["spec"]["template"]["spec"];
        let mounts = self.mount_secrets(pod)?;
        let moved =
            |text: &Value| mounts.iter().fold(text.text().to_owned(), |text, (from, to)| text.replace(from, to));
        let container = &pod["containers"][0];
        let mut command = tool(std::path::absolute(Lab::postern())?);
        command.args(container["args"].items().iter().map(moved)).arg("--bind-address=127.0.0.1");
        command.arg("--kubeconfig").arg(self.server.kubeconfig("postern"));
        command
            .envs(container["env"].items().iter().map(|variable| (variable["name"].text(), moved(&variable["value"]))));
        // With one name for all, a restart need not wait for the Lease.
        command.env("POSTERN_POD_NAME", RELEASE);
        let folder = self.server.folder().to_owned();
        let mut postern = Postern { process: Daemon::start(&mut command, &folder, RELEASE)?, metrics, command, folder };
        eventually("Postern is ready", || match postern.process.check() {
            Ok(()) => postern.get("/readyz").map(Ok),
            Err(stopped) => Ok(Err(stopped)),
        })??;
        Ok(postern)
    }

    /// Runs a command of `postern` as the administrator. It must exit with `code`, and print each of `parts`.
    fn says(&self, arguments: &str, code: i32, parts: &[&str]) -> Result<()> {
        let output = tool(Lab::postern())
            .args(arguments.split(' '))
            .env("KUBECONFIG", self.server.kubeconfig("admin"))
            .output()?;
        let (status, said) = (output.status, String::from_utf8([output.stdout, output.stderr].concat())?);
        let fits = status.code() == Some(code) && parts.iter().all(|part| said.contains(part));
        ensure!(
            fits,
            "`postern {arguments}` was to exit with {code} and say {parts:?}, and ended with {status}:\n{said}"
        );
        Ok(())
    }

    /// The same, tried until it holds. `cleanup` is tried once, because it changes what a second run would find.
    pub fn until_says(&self, arguments: &str, code: i32, parts: &[&str]) -> Result<()> {
        let attempt = || self.says(arguments, code, parts);
        if arguments.starts_with("cleanup") { attempt() } else { eventually("the command says so", attempt) }
    }

    /// Waits for an event with this reason whose message holds `text`. Those about nodes are in `default`.
    pub fn until_event(&self, namespace: &str, reason: &str, text: &str) -> Result<()> {
        eventually(&format!("an event {reason} says {text:?}"), || {
            let events = self.api.list(Kind::EVENT, namespace, "")?;
            let said: Vec<_> = events.iter().map(|event| (event["reason"].text(), event["message"].text())).collect();
            ensure!(said.iter().any(|event| event.0 == reason && event.1.contains(text)), "there are {said:?}");
            Ok(())
        })
    }

    /// Writes the pod's Secrets to folders. Returns each one's path in the pod, and here.
    fn mount_secrets(&self, pod: &Value) -> Result<Vec<(String, String)>> {
        let mut mounts = Vec::new();
        for mount in pod["containers"][0]["volumeMounts"].items() {
            let volume = pod["volumes"].items().iter().find(|volume| volume["name"] == mount["name"]);
            let Some(name) = volume.and_then(|volume| volume["secret"]["secretName"].as_str()) else { continue };
            let secret: Secret = serde_json::from_value(self.api.get(Kind::SECRET, RELEASE_NAMESPACE, name)?)?;
            let folder = self.server.folder().join("secrets").join(name);
            for (key, value) in secret.data.unwrap_or_default() {
                replace(&folder.join(key), &value.0, 0o600)?;
            }
            mounts.push((mount["mountPath"].text().to_owned(), folder.display().to_string()));
        }
        Ok(mounts)
    }
}

/// What `postern check` finds in `objects`, each as its field and its message.
pub fn check(flags: &[&str], objects: &[Value]) -> Result<Vec<String>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n"))?;
    let output = tool(Lab::postern()).args(["check", "--output=json"]).args(flags).arg(file.path()).output()?;
    let found: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("postern check failed: {}", String::from_utf8_lossy(&output.stderr)))?;
    Ok(found.items().iter().map(|it| format!("{}: {}", it["field"].text(), it["message"].text())).collect())
}

/// The chart's manifests, with a Service that leads to `port` of loopback.
pub fn on_loopback(rendered: &str, port: u16) -> String {
    // With no kube-proxy, an external name is the one kind of Service that can.
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": RELEASE, "namespace": RELEASE_NAMESPACE},
        "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
    });
    let rendered = rendered.replace("port: 443\n", &format!("port: {port}\n"));
    let others = rendered.split("\n---\n").filter(|document| !document.contains("\nkind: Service\n"));
    format!("{}\n---\n{service}\n", others.collect::<Vec<_>>().join("\n---\n"))
}

/// Other projects' CRDs: their own from `$POSTERN_UPSTREAM/crds`, or else our small ones in `tests/lab/assets/crds`.
pub(crate) fn definitions(names: &[&str]) -> Result<String> {
    let folder = setting("POSTERN_UPSTREAM").unwrap_or_else(|| checkout().join("tests/lab/assets")).join("crds");
    let read = |name| {
        let path = folder.join(format!("{name}.yaml"));
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    Ok(names.iter().map(read).collect::<Result<Vec<_>>>()?.join("\n---\n"))
}

/// A running `postern serve`. Dropping it kills it and prints its log, which a test shows only if it fails.
pub struct Postern {
    process: Daemon,
    metrics: u16,
    command: Command,
    folder: PathBuf,
}

impl Postern {
    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn until_logged(&self, text: &str) -> Result<()> {
        eventually(&format!("Postern logs {text:?}"), || self.log().contains(text).then_some(()).context("it has not"))
    }

    /// The sum of the samples whose line starts with `prefix`, such as `postern_writes_total`.
    pub fn metric(&self, prefix: &str) -> Result<u64> {
        let text = self.get("/metrics")?;
        let values = text.lines().filter(|line| line.starts_with(prefix)).filter_map(|line| line.rsplit(' ').next());
        values.map(|value| Ok(value.parse::<u64>()?)).sum()
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) -> Result<()> {
        self.process.child.kill()?;
        Ok(self.process.child.wait().map(drop)?)
    }

    /// Starts it again after [`kill`](Self::kill), with a new log, and does not wait until it is ready.
    pub fn resume(&mut self) -> Result<()> {
        self.process = Daemon::start(&mut self.command, &self.folder, RELEASE)?;
        Ok(())
    }

    pub fn until_ended(&mut self) -> Result<ExitStatus> {
        eventually("Postern has ended", || self.process.child.try_wait()?.context("it runs"))
    }

    /// Ends it as the kubelet would, and waits.
    pub fn stop(mut self) -> Result<()> {
        kill(Pid::from_raw(self.pid().try_into()?), Signal::SIGTERM)?;
        let status = self.process.child.wait()?;
        ensure!(status.success(), "Postern ended with {status}");
        Ok(())
    }

    /// The body of a successful answer on the port for metrics and probes.
    pub fn get(&self, path: &str) -> Result<String> {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", self.metrics))?, String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "{path}: {body}");
        Ok(body.to_owned())
    }
}

impl Drop for Postern {
    fn drop(&mut self) {
        eprintln!("{}", self.log());
    }
}
