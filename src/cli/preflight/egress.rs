//! What stands in the way of gateways.

use kube::{Client, api::ListParams};

use super::{multus, report::PreflightReport, stored};
use crate::{
    api::{
        Kind, View,
        views::{KubeOvnController, Namespace, Node, Vpc},
    },
    cli::{
        kube_ovn,
        live::{self, or_nothing},
        options,
        output::Problem,
    },
    egress::admit,
    ovn::Ovn,
    runtime::{
        self,
        discovery::{Discovery, NotFound},
    },
};

const SECRET: Kind = Kind { group: "", version: "v1", name: "Secret", plural: "secrets" };
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

pub struct Survey<'a> {
    pub client: &'a Client,
    pub discovery: Discovery,
    /// Other namespaces that have a Deployment with the name of kube-ovn's.
    pub elsewhere: Vec<String>,
    /// Whether this runs where the controller will, and with its rights to kube-ovn's Secret.
    pub is_hook: bool,
}

impl Survey<'_> {
    /// `release` is Postern's namespace.
    pub async fn run(&self, release: &str, report: &mut PreflightReport) -> anyhow::Result<()> {
        let client = self.client;
        report.problems.extend(kube_ovn::missing_kinds(client).await?);
        report.problems.extend(report.kube_ovn.as_ref().and_then(kube_ovn::too_old));
        match self.database(report).await {
            Ok(()) => {}
            Err(NotFound::Absent { what, fix }) => report.problems.push(Problem::new(what, fix)),
            Err(unanswered) => return Err(unanswered.into()),
        }
        report.problems.extend(self.pod_security(release).await?);
        if let [_] = &or_nothing(live::list(client, Node::KIND, None, None).await)?[..] {
            report
                .notes
                .push("there is one node, and each replica needs its own: set the chart value replicas=1".into());
        }
        let router = report.kube_ovn.as_ref().and_then(KubeOvnController::cluster_router);
        let router = router.map_or_else(|| admit::Config::default().cluster_router, Into::into);
        if live::named(client, Vpc::KIND, &router).await?.is_some_and(|vpc| vpc["spec"]["bfdPort"]["enabled"] != true) {
            report.notes.push(format!(
                "the Vpc {router} has no BFD port, so a dead node stalls its gateways' traffic until it is NotReady; set \
                 spec.bfdPort on it"
            ));
        }
        report.notes.extend(kube_ovn::webhook_note(client).await?);
        report.notes.extend(multus::notes(client).await?);
        if !self.is_hook {
            report.notes.extend(stored::notes(client).await?);
        }
        Ok(())
    }

    async fn database(&self, report: &mut PreflightReport) -> Result<(), NotFound> {
        let (Self { client, discovery, .. }, namespace) = (self, &self.discovery.namespace);
        let controller = report.kube_ovn.clone().ok_or_else(|| NotFound::Absent {
            what: format!("there is no Deployment {namespace}/{}", KubeOvnController::NAME),
            fix: match &self.elsewhere[..] {
                [] => "install kube-ovn or, if it runs in another way, set the chart value ovn.northbound".into(),
                others => {
                    format!("if kube-ovn runs in {}, set the chart value ovn.namespace to that", others.join(" or "))
                }
            },
        });
        let endpoints = discovery.endpoints(client, &controller).await?;
        report.notes.push(format!("OVN's northbound database is at {endpoints}"));
        if discovery.endpoints.is_some() {
            report.values["ovn"]["northbound"] = endpoints.to_string().into();
        }
        if self.is_hook {
            let ovn = Ovn::connect(discovery.northbound(client, &controller).await?);
            let fix = "check kube-ovn's pods ovn-central, and that every node may connect to them; if the database is \
                       elsewhere or wants other certificates, set the chart values ovn.northbound and ovn.tls";
            return options::reach(&ovn)
                .await
                .map_err(|error| NotFound::Absent { what: error.to_string(), fix: fix.into() });
        }
        if endpoints.need_tls() && discovery.tls.is_none() && self.lacks_secret().await {
            return Err(NotFound::Absent {
                what: format!("OVN wants TLS, and there is no Secret {namespace}/{}", KubeOvnController::TLS_SECRET),
                fix: "name a Secret with a client certificate in ovn.tls.secretName".into(),
            });
        }
        Ok(())
    }

    /// Metadata is enough, so the key never leaves the cluster.
    async fn lacks_secret(&self) -> bool {
        let by_name = ListParams::default().fields(&format!("metadata.name={}", KubeOvnController::TLS_SECRET));
        let api = runtime::api(self.client, SECRET, Some(&self.discovery.namespace));
        matches!(live::with_timeout(api.list_metadata(&by_name)).await, Ok(Ok(found)) if found.items.is_empty())
    }

    async fn pod_security(&self, release: &str) -> anyhow::Result<Option<Problem>> {
        let namespace = or_nothing(live::named(self.client, Namespace::KIND, release).await)?.unwrap_or_default();
        let level = namespace["metadata"]["labels"][POD_SECURITY].as_str().filter(|level| *level != "privileged");
        Ok(level.map(|level| {
            let what = format!(
                "the namespace {release} enforces the Pod Security level {level}, which refuses Postern's pods"
            );
            Problem::new(what, format!("kubectl label --overwrite namespace {release} {POD_SECURITY}=privileged"))
        }))
    }
}
