//! What each condition of a gateway says: its message, or the problem that keeps it from holding.

use super::StatusBuilder;
use crate::{
    api::{
        Key,
        gateway::{FINALIZER, status::BfdState},
        net::Family,
        views::Deployment,
    },
    egress::{
        admit::ANOTHERS,
        assign::Replica,
        index::BANDS,
        problem::{Problem, Reason, first_of},
        render::OvnResult,
        resolve::{Lifecycle, ResolvedGateway},
        spec::Spec,
    },
};

impl StatusBuilder<'_> {
    /// The one whose pods are to serve.
    fn deployment(&self) -> Option<&Deployment> {
        self.resolved.deployments(self.cluster).next()
    }

    /// The first few, with one word for all that the status may not name.
    fn names<'k>(&self, gateways: impl Iterator<Item = &'k Key>) -> String {
        let mut has_hidden = false;
        let shown = gateways.filter_map(|key| {
            if self.resolved.may_name(key) {
                Some(key.to_string())
            } else {
                (!std::mem::replace(&mut has_hidden, true)).then(|| ANOTHERS.into())
            }
        });
        first_of(shown, 3, ", ")
    }

    pub(super) fn validated(&self) -> Result<String, Problem> {
        if let Some(invalid) = &self.resolved.invalid {
            return Err(invalid.clone());
        }
        let key = &self.plan.key;
        let (overlaps, band) = (&self.index.overlaps, self.index.overlaps.band(key));
        let above = self.names(overlaps.above(key).filter(|other| band >= BANDS || overlaps.share_ports(key, other)));
        match band {
            _ if above.is_empty() => Ok("the spec is valid".into()),
            band if band < BANDS => Ok(format!("the spec is valid; where it overlaps {above}, it loses")),
            _ => Err(Reason::TooManyOverlaps.because(format!(
                "too many gateways that overlap in turn rank above this one ({above}), and OVN has no priority left; \
                 narrow the sources or destinations"
            ))),
        }
    }

    pub(super) fn shadowing(&self) -> Result<String, Problem> {
        self.unshadowed(|_| true)?;
        // Its drop stays at the lowest priority, whatever its rank.
        let never_serves = !self.plan.served && self.resolved.spec().is_some_and(|spec| spec.replicas == 0);
        let overlapping = never_serves.then(|| self.index.overlaps.overlapping(&self.plan.key)).into_iter().flatten();
        let is_rival =
            |key: &&Key| self.index.served.contains(*key) && self.index.overlaps.share_ports(&self.plan.key, key);
        match self.names(overlapping.filter(is_rival)) {
            none if none.is_empty() => Ok("no other gateway takes any of its traffic".into()),
            others => Err(Reason::Shadowed.because(format!(
                "traffic of its sources leaves by {others}, because this gateway has never had a replica; to have it \
                 dropped, leave them out there with sources[].except"
            ))),
        }
    }

    /// Fails if a gateway that `counts` wins an overlap, and has served.
    fn unshadowed(&self, counts: impl Fn(&ResolvedGateway) -> bool) -> Result<(), Problem> {
        let Self { index, resolved, .. } = self;
        // One that it is to replace does not count.
        let holder = resolved.sharing.holder.as_ref().map(|(key, _)| key);
        let above =
            index.overlaps.above(&resolved.key).filter(|key| index.served.contains(*key) && Some(*key) != holder);
        let above = above.filter(|key| index.overlaps.share_ports(&resolved.key, key));
        let above = above.filter_map(|key| index.gateways.get(key)).filter(|it| !it.hands_over());
        let mut winners = above.filter(|it| counts(it)).peekable();
        let Some(first) = winners.peek() else { return Ok(()) };
        let why = if first.rank < resolved.rank { first.rank.advantage(&resolved.rank) } else { "it is paused" };
        Err(Reason::Shadowed.because(format!(
            "traffic of its sources leaves by {}, because {why}; leave them out there with sources[].except, or give the \
             gateway that should win the higher precedence",
            self.names(winners.map(|it| &it.key))
        )))
    }

    pub(super) fn agent_refusal(&self) -> Option<Problem> {
        let cause = self.index.upgrades.refusal(&self.plan.key)?;
        Some(Reason::AgentChangeRefused.because(format!(
            "its new pods would be refused, so the rollout of the chart's values stops here: {cause}"
        )))
    }

    /// Why some source could leave by another way, however well the replicas do.
    fn containment(&self) -> Result<(), Problem> {
        if let Some(cause) = self.not_held {
            return Err(Reason::PodsNotHeld.because(format!("new pods could start before they are routed: {cause}")));
        }
        let routed = self.index.own_routes.pods_of(&self.plan.key);
        let named = |key: &Key| {
            Some(format!(
                "{key} ({})",
                self.cluster.pods.get(key)?.own_route().unwrap_or("north_gateway, since removed")
            ))
        };
        match first_of(routed.filter_map(named), 3, ", ") {
            // Its owner chose no such order, and has no way to change it.
            none if none.is_empty() => self.unshadowed(|winner| self.resolved.rank.yields_by_reach(&winner.rank)),
            pods => Err(Reason::SourceHasOwnRoute.because(format!(
                "kube-ovn routes these sources past the gateway: {pods}; recreate them without the annotation, or leave \
                 them out with sources[].except"
            ))),
        }
    }

    pub(super) fn init(&self) -> Result<String, Problem> {
        self.resolved.traffic.as_ref().and(self.resolved.networks.as_ref()).map_err(Clone::clone)?;
        self.resolved.withdrawn.clone().or_else(|| self.resolved.address_in_use()).map_or(Ok(()), Err)?;
        match (self.failure, self.deployment()) {
            (Some(failure), _) => Err(failure.clone()),
            (None, None) => Err(Reason::Processing.because("creating the Deployment")),
            (None, Some(deployment)) if deployment.metadata.key() != self.resolved.workload => Ok(format!(
                "Deployment {} exists, and its pods move to namespace {} once those of the gateways before it have",
                deployment.metadata.name, self.resolved.workload.namespace
            )),
            (None, Some(deployment)) if self.index.upgrades.is_waiting(&self.plan.key) => Ok(format!(
                "Deployment {} exists, and takes the new agent values once the gateways before it have recovered with them",
                deployment.metadata.name
            )),
            (None, Some(deployment)) => Ok(format!("Deployment {} exists", deployment.metadata.name)),
        }
    }

    pub(super) fn sources(&self) -> Result<String, Problem> {
        match self.resolved.traffic.as_ref().map_err(Clone::clone)?.unresolved.as_slice() {
            [] => Ok("every source is resolved".into()),
            unresolved => Err(Reason::SourceSubnetNotReady
                .because(format!("{}; the other sources are routed", first_of(unresolved.iter(), 10, "; ")))),
        }
    }

    fn rows(&self) -> Result<(), Problem> {
        let cause = match self.rows {
            OvnResult::Pending | OvnResult::Committed | OvnResult::Applied => return Ok(()),
            OvnResult::Stalled => {
                return Err(Reason::OVNNotApplying.because(
                    "OVN is not applying changes, so next hops follow neither replicas nor BFD; check ovn-northd and \
                     the southbound database",
                ));
            }
            OvnResult::Failed(cause) => format!("cannot write to OVN: {cause}"),
            OvnResult::Unreachable(cause) => {
                format!("OVN's northbound database is unreachable: {cause}; check it, and run postern status")
            }
        };
        Err(match self.plan.lifecycle() {
            Lifecycle::Terminating | Lifecycle::Deleting => {
                Reason::DeleteFailed.because(format!("{cause}; {FINALIZER} holds until the rows are gone"))
            }
            _ => Reason::ReconcileOVNRoutesFailed.because(cause),
        })
    }

    /// The first thing, in the order of fixing, that keeps the gateway from being as asked.
    pub(super) fn ready(&self) -> Result<String, Problem> {
        if self.plan.lifecycle() == Lifecycle::Deleting {
            self.rows()?;
        }
        if self.plan.lifecycle() == Lifecycle::Terminating {
            self.rows()?;
            return Err(Reason::Processing.because("being deleted; it stays until its terminating pods are gone"));
        }
        self.resolved.withdrawn.clone().map_or(Ok(()), Err)?;
        self.validated()?;
        self.init()?;
        self.rows()?;
        let Some((spec, _)) = self.resolved.active_spec() else {
            return Err(Reason::Processing.because("being deleted"));
        };
        self.plan.obstacle(self.index).map_or(Ok(()), Err)?;
        if let Some(failure) = self.deployment().and_then(Deployment::failure) {
            return Err(Reason::ReconcileWorkloadFailed.because(format!("cannot create the gateway's pods: {failure}")));
        }
        self.reservations(spec)?;
        let problems: Vec<Problem> = self.staying().filter_map(|replica| self.problem(replica)).collect();
        let (serving, wanted) =
            (self.staying().filter(|replica| replica.serving()).count(), usize::from(spec.replicas));
        let count = if serving > wanted {
            format!("more replicas carry traffic ({serving}) than the spec asks for ({wanted})")
        } else {
            format!("{serving} of {wanted} replicas carry traffic")
        };
        if let Some(worst) = problems.iter().min_by_key(|problem| problem.reason == Reason::Processing) {
            return Err(worst.reason.because(format!("{count}: {}", worst.message)));
        }
        let lacks_bfd = spec.bfd.is_some() && self.resolved.traffic.as_ref().is_ok_and(|traffic| traffic.bfd.is_none());
        let without_bfd = || format!("without BFD, because Vpc {} has no BFD port; set spec.bfdPort on it", spec.vpc);
        if lacks_bfd && spec.requires_bfd {
            return Err(Reason::VpcBfdPortNotEnabled.because(format!("{count}, {}, or turn bfd off", without_bfd())));
        }
        if self.resolved.deployment(self.cluster).and(self.resolved.previous_deployment(self.cluster)).is_some() {
            let namespace = &self.resolved.workload.namespace;
            return Err(Reason::Processing.because(format!("{count}; its pods are moving to namespace {namespace}")));
        }
        if serving != wanted || !self.is_workload_current || !self.deployment().is_some_and(Deployment::updated) {
            return Err(Reason::Processing.because(format!("{count}; waiting for the Deployment")));
        }
        if !self.are_agents_current {
            return Err(
                Reason::Processing.because(format!("{count}; waiting for the agents to get their new settings"))
            );
        }
        if wanted > 0 && self.plan.holder().map_or(&[][..], |holder| &holder.held) != spec.egress_ips {
            let what = "waiting for a replica to report that it holds the egress addresses";
            return Err(Reason::Processing.because(format!("{count}; {what}")));
        }
        self.containment()?;
        self.passage(wanted).map_err(|problem| problem.reason.because(format!("{count}; {}", problem.message)))?;
        if wanted == 0 {
            let drops = self.plan.active_traffic().is_some_and(|traffic| self.plan.drops(traffic));
            let dropped = drops.then(|| "replicas is 0, so none of its sources leaves by a node".into());
            return dropped.ok_or_else(|| {
                Reason::ScaledToZero.because("replicas is 0, and whenUnavailable lets its sources pass")
            });
        }
        let holder = self.plan.holder().map(|it| format!(", and pod {} holds the egress addresses", it.key.name));
        let count = count + &holder.unwrap_or_default();
        Ok(match self.family_without_bfd() {
            Some(family) => format!(
                "{count}, {family} without BFD, because the BFD port of Vpc {} has no {family} address",
                spec.vpc
            ),
            None if lacks_bfd => format!("{count}, {} for a faster failover", without_bfd()),
            None => count,
        })
    }

    fn reservations(&self, spec: &Spec) -> Result<(), Problem> {
        let (Self { index, plan, cluster, .. }, subnet) = (self, &spec.external.subnet);
        let mut waiting = spec
            .egress_ips
            .iter()
            .filter(|it| !plan.egress_ips.contains(it) && !self.resolved.reserved_ips.contains(it));
        if let Some(address) = waiting.find(|it| index.has_other_holder(&plan.key, **it, cluster)) {
            return Err(
                Reason::AddressNotReserved.because(format!("waiting for another gateway's pods to give {address} up"))
            );
        }
        let mut lacking =
            self.resolved.reserved_ips.iter().filter(|it| !index.vips.is_reserved(&plan.key, subnet, **it, cluster));
        let Some(address) = lacking.next() else { return Ok(()) };
        Err(match plan.replicas.iter().find(|replica| replica.external.contains(address)) {
            Some(replica) => Reason::Processing
                .because(format!("{address} is pod {}'s own address until that pod is replaced", replica.key.name)),
            None => Reason::AddressNotReserved.because(format!(
                "waiting for kube-ovn to reserve {address} in subnet {subnet}; if this lasts, a pod or a Vip has it"
            )),
        })
    }

    /// A family that the gateway carries and its BFD port lacks.
    fn family_without_bfd(&self) -> Option<Family> {
        let traffic = self.resolved.traffic.as_ref().ok()?;
        let sessions = traffic.bfd.as_ref()?;
        let mut carried = self.staying().flat_map(|replica| &replica.hops).map(|hop| Family::of(hop.address));
        carried.find(|family| traffic.captures(*family) && !sessions.cover(*family))
    }

    fn problem(&self, replica: &Replica) -> Option<Problem> {
        let (name, pod) = (&replica.key.name, &replica.pod);
        if let Some(cause) = pod.report.as_ref().and_then(|report| report.unannounced.as_ref()).filter(|_| pod.running)
        {
            return Some(Reason::BgpSessionDown.because(format!("pod {name}: {cause}")));
        }
        match (&replica.problem, self.warnings.get(&pod.uid)) {
            (Some(Problem { reason: Reason::Processing, .. }), Some(warning)) if !pod.ready => {
                Some(Reason::WorkloadNetworkNotReady.because(format!("pod {name} is not ready: {warning}")))
            }
            (None, _) if replica.session(true) == BfdState::Starting => {
                Some(Reason::Processing.because(format!("the BFD session of pod {name} has not come up yet")))
            }
            (problem, _) => problem.clone().or_else(|| replica.doubt.clone()),
        }
    }
}
