//! Postern in the lab, through its Helm chart.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::addresses::{CONTROLLERS, NORTHBOUND, RELEASE, RELEASE_NAMESPACE};
use crate::api::{Json, Kind};
use crate::faults::Undo;
use crate::gateway::Gateway;
use crate::handle::Lab;
use crate::process::each;
use crate::state::checkout;
use crate::wait::eventually;
use crate::{image, multicluster};

/// The `networks` module makes it, and never deletes it.
const NETWORKS_ROUTER: &str = "ovn4nfv-master";

impl Lab {
    /// Installs or upgrades the checkout's chart with [`Lab::postern`], and waits until only the new pods run.
    /// `settings` are Helm's `key=value`; those of an earlier call are forgotten. Returns the image.
    pub fn install(&self, settings: &[&str]) -> Result<String> {
        self.install_with(env::var("MODULES").is_ok_and(|modules| modules == "all"), settings)
    }

    /// Turns every module on, as `MODULES=all` does. Dropping the result removes what that added to the lab.
    pub fn all_modules(&self) -> Result<Undo> {
        let (hub, cloud) = (self.hub_remover()?, self.cloud_remover()?);
        let definitions = self.define(&multicluster::CRDS)?;
        let had_router = self.rows("Logical_Router")?.iter().any(|row| row["name"] == NETWORKS_ROUTER);
        let lab = self.clone();
        let router =
            (!had_router).then(|| Undo::new(move || lab.nbctl(&["--if-exists", "lr-del", NETWORKS_ROUTER]).map(drop)));
        let undo = Undo::all([Some(definitions), hub, cloud, router, Some(self.reinstaller()?)].into_iter().flatten());
        self.install_with(true, &[])?;
        Ok(undo)
    }

    /// Dropping the result installs Postern anew, with every module if it has them all now.
    pub fn reinstaller(&self) -> Result<Undo> {
        let deployment = self.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?;
        let flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"].items();
        let mut modes = flags.iter().filter_map(|flag| flag.text().split_once("-mode="));
        let (lab, all_modules) = (self.clone(), modes.all(|(_, mode)| mode == "manage"));
        Ok(Undo::new(move || {
            lab.has_namespace(RELEASE_NAMESPACE).and_then(|_| lab.install_with(all_modules, &[])).map(drop)
        }))
    }

    /// Like [`Lab::install`], with another checkout's chart and debug build, and every module.
    pub fn install_released(&self, checkout: &Path) -> Result<String> {
        self.install_from(checkout, &checkout.join("target/debug/postern"), true, &[])
    }

    fn install_with(&self, all_modules: bool, settings: &[&str]) -> Result<String> {
        self.install_from(&checkout(), &Self::postern(), all_modules, settings)
    }

    fn install_from(&self, checkout: &Path, binary: &Path, all_modules: bool, settings: &[&str]) -> Result<String> {
        let tag = self.load_image(binary)?;
        let image = format!("{}:{tag}", image::POSTERN);
        let chart = checkout.join("charts/postern");
        let mut values = json!({"image": {"repository": image::POSTERN, "tag": tag}});
        if all_modules {
            values["modules"]["exports"] = multicluster::prepare(self)?;
            for module in modules(&std::fs::read_to_string(chart.join("values.yaml"))?) {
                values["modules"][module]["mode"] = "manage".into();
            }
            values["modules"]["cloudRoutes"] = self.cloud_routes()?;
        }
        // Helm refuses to take over the CRD that came from `$POSTERN_UPSTREAM`.
        let present = self.api().find(Kind::DEFINITION, "", "networks.k8s.plugin.opnfv.org")?;
        let is_ours = present.is_none_or(|crd| crd.annotation("meta.helm.sh/release-name") == RELEASE);
        values["modules"]["networks"]["installCRD"] = is_ours.into();
        if checkout == crate::state::checkout() {
            // The real kube-ovn sweeps at its start, which no test of Networks repeats.
            values["modules"]["networks"]["assumeExternalVpc"] = true.into();
        } else {
            (values["agent"], values["ovn"]) = (json!({"image": image}), json!({"northbound": NORTHBOUND}));
        }
        self.state.write("values.json", values.to_string())?;
        let mut helm = self.command("helm");
        helm.args(["upgrade", "--install", "--create-namespace", "--reset-values", "--namespace", RELEASE_NAMESPACE]);
        // A test, or a person, may have scaled the Deployment, and may change the mode while there are gateways.
        helm.args(["--force-conflicts", "--no-hooks"]);
        helm.arg(RELEASE).arg(chart).arg("--values").arg(self.state.path("values.json"));
        self.control().run(helm.args(settings.iter().flat_map(|setting| ["--set", setting])))?;
        self.until_rolled_out().context("see `kubectl --namespace postern-system logs deployment/postern`")?;
        Ok(image)
    }

    /// Gives every node the image of a binary, and returns its tag.
    pub fn load_image(&self, binary: &Path) -> Result<String> {
        let tag = image::build_postern(&self.state, binary)?;
        each(self.running_nodes(), image::load).map(|()| tag)
    }

    pub fn until_rolled_out(&self) -> Result<()> {
        let replicas = eventually("Postern's pods are Ready", || {
            let deployment = self.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?;
            let (status, wanted) = (&deployment["status"], deployment["spec"]["replicas"].as_u64().unwrap_or_default());
            let pods = self.api().list(Kind::POD, RELEASE_NAMESPACE, CONTROLLERS)?;
            let counts = ["updatedReplicas", "readyReplicas"].map(|count| status[count].as_u64().unwrap_or_default());
            let current = status["observedGeneration"] == deployment["metadata"]["generation"];
            let leaving = pods.iter().any(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
            let summaries =
                pods.iter().map(|pod| format!("{}: {}", pod.name(), pod["status"]["containerStatuses"][0]["state"]));
            let whole = counts == [wanted; 2] && status["replicas"].as_u64().unwrap_or_default() == wanted;
            anyhow::ensure!(current && whole && !leaving, "{}", summaries.collect::<Vec<_>>().join("; "));
            Ok(wanted)
        })?;
        if replicas == 0 {
            return Ok(());
        }
        // Ready pods are not enough: the API server must also have seen their endpoints and their CA.
        let probe = Gateway::manifest("probe", "{external: {subnet: external}, sources: [{cidrs: [10.255.0.0/24]}]}");
        eventually("the API server reaches the webhooks", || {
            match self.kubectl_with(&["create", "--dry-run=server", "-f", "-"], &probe) {
                Err(error) if error.to_string().contains("failed calling webhook") => Err(error),
                _ => Ok(()),
            }
        })
    }
}

/// The keys under `modules` in the chart's values.
fn modules(values: &str) -> impl Iterator<Item = &str> {
    let section = values.lines().skip_while(|line| *line != "modules:").skip(1);
    let section = section.take_while(|line| !line.starts_with(char::is_alphabetic));
    section
        .filter_map(|line| line.strip_prefix("  ")?.strip_suffix(':'))
        .filter(|key| key.chars().all(char::is_alphanumeric))
}
