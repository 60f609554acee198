//! Carries out a plan in an order that a crash at any point leaves the next pass able to finish.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use ipnet::IpNet;

use crate::cloud_routes::{
    openstack::{Error, Features, Neutron, Pair, Port, Route},
    plan::{self, Gap, Outcome, Plan},
};

const PORTS_AT_ONCE: usize = 4;
const PAIRS_FORBIDDEN: &str =
    " On a shared network, have its owner add the pairs, and set modules.cloudRoutes.addressPairs=false.";

type Pairs = BTreeMap<String, BTreeSet<IpNet>>;

pub struct Writer<'a> {
    pub neutron: &'a Neutron,
    pub router: &'a str,
    pub features: Features,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Add,
    Remove,
}

impl Writer<'_> {
    /// Removals come first, as they make room under the quotas. The ports that were `refusing` last time get their
    /// pairs before their routes, so that a retry does not add and undo a route again and again.
    pub async fn apply(&self, plan: &Plan, refusing: &BTreeSet<String>) -> Outcome {
        let mut outcome = Outcome::default();
        let stuck = self.pairs(plan.stale_pairs.clone(), plan::pairs_without, Change::Remove).await;
        outcome.leftovers.extend(stuck.iter().map(|(port, error)| format!("a pair of port {port}: {error}")));
        let stale = plan.stale_routes.iter();
        let stale = stale.filter(|stale| stale.after.as_ref().is_none_or(|port| !stuck.contains_key(port)));
        self.remove_routes(stale.map(|stale| stale.route.clone()).collect(), &mut outcome).await;

        let mut open: Vec<&Gap> = plan.gaps.iter().collect();
        self.add_pairs(&mut open, |port| refusing.contains(port), &mut outcome).await;
        let refused = self.routes(open.iter().filter_map(|gap| gap.route.clone()).collect(), Change::Add).await;
        open.retain(|gap| {
            let error = gap.route.as_ref().and_then(|route| refused.get(route));
            outcome.failures.extend(error.map(|error| (gap.node.clone(), format!("route to {}: {error}", gap.cidr))));
            error.is_none()
        });
        let undo = self.add_pairs(&mut open, |port| !refusing.contains(port), &mut outcome).await;
        self.remove_routes(undo, &mut outcome).await;
        outcome
    }

    /// Takes the gaps that fail out of `open`, and returns their new routes.
    async fn add_pairs(&self, open: &mut Vec<&Gap>, now: impl Fn(&str) -> bool, outcome: &mut Outcome) -> Vec<Route> {
        let mut wanted = Pairs::new();
        for (port, cidr) in open.iter().filter_map(|gap| Some((gap.port.clone().filter(|port| now(port))?, gap.cidr))) {
            wanted.entry(port).or_default().insert(cidr);
        }
        let refused = self.pairs(wanted, plan::pairs_with, Change::Add).await;
        let mut routes = Vec::new();
        open.retain(|gap| {
            let Some((port, error)) = gap.port.as_ref().and_then(|port| refused.get_key_value(port)) else {
                return true;
            };
            let advice = if error.is_forbidden() { PAIRS_FORBIDDEN } else { "" };
            let failure = format!("address pair {} on port {port}: {error}{advice}", gap.cidr);
            outcome.failures.push((gap.node.clone(), failure));
            routes.extend(gap.route.clone());
            false
        });
        outcome.refusing.extend(refused.into_keys());
        routes
    }

    async fn remove_routes(&self, routes: Vec<Route>, outcome: &mut Outcome) {
        for (Route { destination, nexthop }, error) in self.routes(routes, Change::Remove).await {
            outcome.leftovers.push(format!("the route to {destination} via {nexthop}: {error}"));
        }
    }

    /// Returns the ports that failed.
    async fn pairs(
        &self,
        wanted: Pairs,
        edit: fn(&Port, &BTreeSet<IpNet>) -> Vec<Pair>,
        change: Change,
    ) -> BTreeMap<String, Error> {
        let write = |(id, cidrs): (String, BTreeSet<IpNet>)| async move {
            match self.neutron.replace_pairs(&id, |port| edit(port, &cidrs)).await {
                Ok(None) if change == Change::Add => Some((id, Error::Other("the port was deleted".into()))),
                Ok(_) => {
                    tracing::info!(port = id, ?cidrs, "{} address pairs", change.done());
                    None
                }
                Err(error) => Some((id, error)),
            }
        };
        let writes = futures::stream::iter(wanted).map(write).buffer_unordered(PORTS_AT_ONCE);
        writes.filter_map(std::future::ready).collect().await
    }

    /// Returns the routes that failed. Neutron refuses a whole batch without saying which route is at fault, so a
    /// refused batch is halved until the culprits stand alone.
    async fn routes(&self, routes: Vec<Route>, change: Change) -> BTreeMap<Route, Error> {
        let mut failed = BTreeMap::new();
        let mut batches = Vec::from_iter(Some(&routes[..]).filter(|routes| !routes.is_empty()));
        while let Some(batch) = batches.pop() {
            let result = match change {
                Change::Add => self.neutron.add_routes(self.router, batch, self.features).await,
                Change::Remove => self.neutron.remove_routes(self.router, batch, self.features).await,
            };
            match result {
                Ok(()) => {
                    for Route { destination, nexthop } in batch {
                        tracing::info!(destination, nexthop, "{} a route", change.done());
                    }
                }
                Err(error) if error.blames_request() && batch.len() > 1 => {
                    let (first, second) = batch.split_at(batch.len() / 2);
                    batches.extend([second, first]);
                }
                Err(error) => {
                    let rest = if error.is_router_full() { std::mem::take(&mut batches) } else { Vec::new() };
                    let routes = batch.iter().chain(rest.into_iter().flatten());
                    failed.extend(routes.map(|route| (route.clone(), error.clone())));
                }
            }
        }
        failed
    }
}

impl Change {
    fn done(self) -> &'static str {
        match self {
            Self::Add => "added",
            Self::Remove => "removed",
        }
    }
}
