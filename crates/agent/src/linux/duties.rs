//! What the agent does beside the firewall and the routes, and how each of those parts bears on the others.

use std::path::Path;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::bird::{Bird, Service};
use super::egress::EgressAddresses;
use super::flows::FlowLogs;
use super::metrics;
use super::names::Names;
use super::path_probe::PathProbe;
use super::pod::Pod;
use super::readiness::Readiness;
use super::speaker::SessionReport;
use crate::Family;
use crate::protocol::bfd::State;
use crate::protocol::election::Fitness;
use crate::report::Report;
use crate::settings::{Filter, Settings};

#[derive(Clone, Copy)]
pub struct Threads<'a> {
    pub bfd: &'a Handle,
    pub dns: &'a Handle,
    /// Only a gateway with egress addresses has it.
    pub replication: Option<&'a Handle>,
}

pub struct Duties {
    pub egress: Option<EgressAddresses>,
    pub flows: FlowLogs,
    probe: PathProbe,
    names: Names,
    bird: Bird,
    bfd: Vec<(Family, watch::Receiver<SessionReport>)>,
    /// The filter that is in force, and its digest.
    filter: Option<(Filter, u32)>,
    has_been_ready: bool,
}

impl Duties {
    pub fn start(
        run_dir: &Path,
        threads: Threads,
        secret: Option<Arc<[u8]>>,
        bfd: Vec<(Family, watch::Receiver<SessionReport>)>,
        tasks: &mut JoinSet<anyhow::Result<()>>,
    ) -> anyhow::Result<Self> {
        let start = |(secret, thread)| EgressAddresses::start(secret, bfd.clone(), tasks, (threads.bfd, thread));
        let egress = secret.clone().zip(threads.replication).map(start).transpose()?;
        let outcome = egress.as_ref().map(|egress| egress.outcome.clone());
        Ok(Self {
            flows: FlowLogs::start(outcome.clone(), tasks),
            probe: PathProbe::start(tasks),
            names: Names::start(secret, tasks, threads.dns),
            bird: Bird::start(run_dir, outcome, tasks),
            egress,
            bfd,
            filter: None,
            has_been_ready: false,
        })
    }

    pub fn metrics(&self, readiness: watch::Receiver<Readiness>) -> metrics::Sources {
        metrics::Sources {
            readiness,
            sessions: self.bfd.clone(),
            outcome: self.egress.as_ref().map(|egress| egress.outcome.clone()),
            backlog: self.flows.backlog.subscribe(),
            verdict: self.probe.verdict.clone(),
            admitter: self.names.admitter.clone(),
            bgp: self.bird.sessions.clone(),
        }
    }

    /// `fault` is what keeps the pod from forwarding. Returns what keeps it from being ready too.
    pub fn follow(
        &mut self,
        settings: &Settings,
        pod: &Pod,
        fault: Option<String>,
        is_terminating: bool,
    ) -> (Report, Option<String>) {
        if pod.has_firewall() && !pod.is_failing() {
            let outcome = self.egress.as_ref().map(|egress| egress.outcome.borrow().clone());
            self.flows.configure(settings, &pod.families);
            self.probe.configure(settings, &pod.families, outcome.as_ref());
            self.names.configure(settings, &pod.families);
            if self.filter.as_ref().map(|(filter, _)| filter) != settings.filter.as_ref() {
                self.filter = settings.filter.clone().map(|filter| (filter.clone(), filter.digest()));
            }
        }
        let has_lost_ovn = self.bfd.iter().any(|(_, session)| session.borrow().state == Some(State::Down));
        let service = match fault {
            Some(_) => Service::None,
            None if is_terminating || has_lost_ovn => Service::Reduced,
            None => Service::Full,
        };
        self.bird.configure(settings, &pod.families, service);

        let (unannounced, uninformed) = (self.bird.fault(settings), self.names.fault());
        let fitness = match (&fault, is_terminating, self.probe.has_failed()) {
            (Some(_), ..) => Fitness::Faulty,
            (_, true, _) => Fitness::Terminating,
            // The addresses should go to a replica that the router knows, and that drops no listed name's connection.
            _ if unannounced.is_some() || uninformed.is_some() => Fitness::Unprepared,
            (.., true) => Fitness::ProbeFailed,
            _ => Fitness::Fit,
        };
        // A rollout waits for a new pod's sessions. Later, the router's own outage must not take every replica out.
        let fault = fault.or(uninformed).or(unannounced.clone().filter(|_| !self.has_been_ready));
        let (report, fault) = match &self.egress {
            Some(egress) => {
                egress.configure(settings, &pod.families, fitness);
                egress.report(settings, fault)
            }
            None => (Report { fault: fault.clone(), ..Report::default() }, fault),
        };
        self.has_been_ready |= fault.is_none();
        (self.complete(Report { unannounced, ..report }), fault)
    }

    fn complete(&self, report: Report) -> Report {
        let recording = self.flows.state.borrow().clone();
        let cause = recording.clone().and_then(Result::err).map(|cause| format!("it cannot record flows; {cause}"));
        Report {
            flow_logs: recording == Some(Ok(())),
            probe: self.probe.verdict.borrow().clone(),
            filter: self.filter.as_ref().map(|(_, digest)| *digest),
            resolvers: self.names.resolvers(),
            unreached: self.names.unreached(),
            bgp: self.bird.sessions.borrow().clone(),
            fault: report.fault.or(cause),
            ..report
        }
    }
}
