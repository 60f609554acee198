//! What can be taken from each module, and how its metrics and `postern status` say so.

use anyhow::{Result, ensure};
use lab::{Lab, Undo, eventually};

use super::probes::Module::{self, CloudRoutes, Egress, Exports, GatewayNode, Networks};
use crate::{cli::status::until_problem, resilience::controller};

#[derive(Debug)]
pub enum What {
    Cloud,
    Hub,
    Ovn,
    Definition(&'static str),
}

pub struct Loss {
    pub what: What,
    pub stops: &'static [Module],
}

/// Everything that only an opt-in module needs.
pub const OPTIONAL: [Loss; 5] = [
    Loss { what: What::Cloud, stops: &[CloudRoutes] },
    Loss { what: What::Hub, stops: &[Exports] },
    Loss { what: What::Definition("networks.k8s.plugin.opnfv.org"), stops: &[Networks] },
    Loss { what: What::Definition("gateways.multicluster.crd.antrea.io"), stops: &[GatewayNode] },
    Loss { what: What::Definition("serviceexports.networking.kubeslice.io"), stops: &[Exports] },
];

pub const ESSENTIAL: [Loss; 2] = [
    Loss { what: What::Ovn, stops: &[Egress, Networks] },
    Loss { what: What::Definition("vpcegressgateways.postern.dev"), stops: &[Egress] },
];

impl Loss {
    pub fn is_definition(&self) -> bool {
        matches!(self.what, What::Definition(_))
    }

    pub fn take(&self, lab: &Lab) -> Result<Undo> {
        match self.what {
            What::Cloud => lab.without_cloud(),
            What::Hub => lab.without_hub(),
            What::Ovn => lab.outage("ovn-nb"),
            What::Definition(name) => lab.without_definition(name),
        }
    }

    pub fn until_noticed(&self, lab: &Lab) -> Result<()> {
        let (series, raised) = match self.what {
            What::Cloud => ("postern_cloud_routes_failing".into(), true),
            What::Hub => ("postern_hub_connected".into(), false),
            What::Ovn => ("postern_ovn_connected".into(), false),
            What::Definition(name) => (format!("postern_watch_stale_seconds{{kind=\"{name}\"}}"), true),
        };
        eventually(&format!("the leader's {series} shows the loss"), || {
            let value = controller::metric(lab, &controller::leader(lab, "")?, &series)?;
            ensure!((value > 0.0) == raised, "it is {value}");
            Ok(())
        })?;
        let words = match self.what {
            What::Cloud => "cannot read the cloud's routes",
            What::Hub => "cannot reach KubeSlice's hub",
            What::Ovn => "cannot reach OVN",
            What::Definition(name) => name,
        };
        until_problem(lab, words).map(drop)
    }
}
