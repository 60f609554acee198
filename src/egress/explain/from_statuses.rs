//! Follows a pod's packets by the statuses of its namespace's gateways, for a user who may read no more.

use std::net::IpAddr;

use agent::buckets::winner;

use super::{Carrier, InferredOvn, Question, Region, Sender, Share, Trace, reasons};
use crate::{
    api::{
        Cluster, Key,
        gateway::{
            status::{Approval, Status},
            v2::{Balancing, Gateway, TrafficPolicy, WhenUnavailable},
        },
        net::Family,
    },
    egress::{
        admit::{self, Config},
        resolve::Accepted,
        spec::{Ranges, Rank, Spec},
    },
    ovn::last_byte,
};

struct Followed<'a> {
    key: &'a Key,
    spec: Spec,
    rank: Rank,
    status: Status,
}

impl<'a> Followed<'a> {
    /// One that was never accepted drops what its author may ask for.
    fn new(key: &'a Key, gateway: &Gateway, cluster: &Cluster, config: &Config) -> Self {
        let status = gateway.status.clone().unwrap_or_default();
        let approval = gateway.status.as_ref().map_or(Approval::Tenant, |status| status.last_applied.latest_approval);
        let spec = Accepted::stored(gateway, cluster, config).map(|accepted| Spec::clone(&accepted.spec));
        let spec = spec.unwrap_or_else(|| admit::sources_only(gateway, approval, config));
        Self { key, rank: Rank::new(&gateway.metadata, &spec), spec, status }
    }

    /// Names the source that selects the sender.
    fn source(&self, sender: &Sender, cluster: &Cluster) -> Option<String> {
        let holds = |ranges: &Ranges| ranges.subnets.contains(sender.subnet) || ranges.cidrs.contains(sender.address);
        let (namespace, pod) = (cluster.namespace_labels(&sender.pod.namespace), cluster.pods.get(sender.pod)?);
        let mut sources = self.spec.pods.iter().filter(|source| source.matches(&namespace, &pod.labels));
        match sources.find(|source| source.within.as_ref().is_none_or(holds)) {
            Some(source) if source.within.is_none() => Some(reasons::pods(&source.selector)),
            source => (source.is_some() || holds(&self.spec.ranges)).then(|| "its subnets and CIDRs".into()),
        }
    }

    /// The replicas that can carry the sender's packets, and how they were chosen.
    fn carriers(&self, sender: &Sender) -> (Vec<Carrier>, String) {
        let family = Family::of(sender.address);
        let mut all: Vec<Carrier> = (self.status.members.iter().filter(|member| member.serving))
            .filter_map(|member| {
                let mut addresses = member.external_ips.iter().filter_map(|text| text.parse::<IpAddr>().ok());
                let address = addresses.find(|address| Family::of(*address) == family)?;
                Some(Carrier { pod: member.pod.clone(), node: member.node.clone(), address })
            })
            .collect();
        let count = all.len();
        let untranslated = &self.spec.untranslated;
        let is_untranslated =
            untranslated.subnets.contains(sender.subnet) || untranslated.cidrs.contains(sender.address);
        let choice = if count > 0 && !self.status.egress_ips.is_empty() && !is_untranslated {
            let holder = self.status.members.iter().find(|member| !member.egress_ips.is_empty());
            let held: Vec<IpAddr> = self.status.egress_ips.iter().filter_map(|text| text.parse().ok()).collect();
            all = Vec::from_iter(holder.and_then(|it| Carrier::holder(&it.pod, &it.node, &held, sender.address)));
            if all.is_empty() { reasons::NO_HOLDER } else { reasons::HOLDER }.into()
        } else if count <= 1 {
            if count == 0 { format!("no replica carries {family} traffic") } else { reasons::ONLY.into() }
        } else if self.spec.traffic_policy == TrafficPolicy::Local && all.iter().any(|it| it.node == sender.node) {
            all.retain(|carrier| carrier.node == sender.node);
            reasons::LOCAL.into()
        } else if self.spec.balancing == Balancing::PerSource {
            let own = winner(last_byte(sender.address), all.iter().map(|carrier| carrier.address));
            all.retain(|carrier| Some(carrier.address) == own);
            reasons::own_of(count)
        } else {
            reasons::ECMP.into()
        };
        if is_untranslated {
            for carrier in &mut all {
                carrier.address = sender.address;
            }
        }
        (all, choice)
    }

    fn drops(&self) -> bool {
        match self.spec.when_unavailable {
            WhenUnavailable::DropFromCreation => true,
            WhenUnavailable::Drop => self.status.served,
            WhenUnavailable::Bypass => false,
        }
    }
}

/// `cluster` holds the pod, its namespace and that one's gateways. The sender's VPC is empty if it is not known.
pub fn trace_from_statuses(sender: &Sender, question: &Question, cluster: &Cluster, config: &Config) -> Trace {
    let mut gateways: Vec<_> =
        cluster.gateways.iter().map(|(key, it)| Followed::new(key, it, cluster, config)).collect();
    // Until one has served, its drop is below all others.
    gateways.sort_by(|a, b| (!a.status.served, &a.rank).cmp(&(!b.status.served, &b.rank)));
    let mut trace = Trace::new(question);
    for gateway in gateways {
        let (key, vpc) = (gateway.key.clone(), &gateway.spec.vpc);
        if ![vpc.as_str(), ""].contains(&sender.vpc) {
            trace.unmatched.push((key, format!("it serves VPC {vpc}, and the pod is in {}", sender.vpc)));
            continue;
        }
        let Some(source) = gateway.source(sender, cluster) else {
            trace.unmatched.push((key, "none of the sources that it follows has the pod".into()));
            continue;
        };
        let (carriers, choice) = gateway.carriers(sender);
        let destinations = Region::new(gateway.spec.destinations.clone(), gateway.spec.ports.clone());
        let share = Share { gateway: key.clone(), destinations, source, carriers, choice, is_denied: false };
        if trace.rest.iter().all(|region| region.intersection(&share.destinations).is_none()) {
            let reason = trace
                .winner(&share.destinations)
                .map_or(reasons::OTHER_DESTINATIONS.into(), |won| format!("{won} wins"));
            trace.losers.push((key, reason));
        } else if !share.carriers.is_empty() || gateway.drops() {
            trace.take(&share, gateway.spec.filter.as_ref(), question);
        } else {
            trace.losers.push((key, format!("{}, and whenUnavailable lets it pass", share.choice)));
        }
    }
    trace.apply_blocks(sender, |_, outbound| outbound.block_at_source(cluster, &InferredOvn::default()));
    trace
}
