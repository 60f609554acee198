//! A gateway's conditions, and the events that their changes deserve.

use crate::{
    api::{
        Notice,
        gateway::{
            PAUSED,
            status::{Condition, Status},
        },
    },
    egress::problem::{Problem, Reason},
};

pub const READY: &str = "Ready";
pub const SOURCES_RESOLVED: &str = "SourcesResolved";
/// Unlike the others, it is true when something is amiss.
pub const SHADOWED: &str = "Shadowed";
/// Present only while it is false.
pub const AGENT_CURRENT: &str = "AgentCurrent";
pub const SOURCES_ALLOWED: &str = "SourcesAllowed";
/// Present only with a probe.
pub const PROBED: &str = "Probed";
/// Present only with BGP.
pub const BGP_ESTABLISHED: &str = "BgpEstablished";
const SUCCESS: &str = "ReconcileSuccess";

pub fn condition(kind: &str, outcome: Result<String, Problem>, generation: i64, old: &Status, now: &str) -> Condition {
    let status = if outcome.is_ok() == (kind == SHADOWED) { "False" } else { "True" };
    let (reason, message) = match outcome {
        Ok(message) => (SUCCESS.into(), message),
        Err(Problem { reason, message }) => (format!("{reason:?}"), message),
    };
    let old = old.conditions.iter().find(|old| old.kind == kind).filter(|old| old.status == status);
    let same = old.filter(|old| old.reason == reason && old.message == message);
    Condition {
        kind: kind.into(),
        status: status.into(),
        reason,
        message,
        observed_generation: generation,
        last_update_time: same.map_or(now, |old| &old.last_update_time).into(),
        last_transition_time: old.map_or(now, |old| &old.last_transition_time).into(),
    }
}

/// A paused gateway's status, if that still says Ready. The rest stays, as it tells what the rows were written from.
pub fn paused(old: &Status, now: &str) -> Option<Status> {
    let mut status = old.ready.then(|| Status { ready: false, ..old.clone() })?;
    let why = format!("it is paused, so its rows follow neither pods nor replicas; remove the annotation {PAUSED}");
    status.conditions.retain(|condition| condition.kind != READY);
    status.conditions.push(condition(READY, Err(Reason::Paused.because(why)), old.observed_generation, old, now));
    Some(status)
}

/// One for each new reason of `Ready`, and for each other trouble that `Ready` need not show.
pub fn notices(status: &Status, old: &Status) -> Vec<Notice> {
    let is_news = |new: &&Condition| {
        let old = old.conditions.iter().find(|old| old.kind == new.kind);
        let is_trouble = [SOURCES_RESOLVED, SOURCES_ALLOWED, SHADOWED, AGENT_CURRENT].contains(&new.kind.as_str())
            && new.reason != SUCCESS
            || new.kind == BGP_ESTABLISHED && new.reason == "BgpSessionDown";
        (new.kind == READY || is_trouble) && old.is_none_or(|old| old.reason != new.reason)
    };
    let notice = |condition: &Condition| Notice {
        warning: ![SUCCESS, "Processing", "Paused", "ScaledToZero"].contains(&condition.reason.as_str()),
        reason: condition.reason.clone(),
        message: condition.message.clone(),
    };
    let mut notices: Vec<Notice> = status.conditions.iter().filter(is_news).map(notice).collect();
    notices.dedup();
    notices
}

/// Whether no traffic gets through a gateway that has served.
pub fn has_outage(status: &Status) -> bool {
    let total = [Reason::ProbeFailed, Reason::AllSourcesBlocked].map(|reason| format!("{reason:?}"));
    status.served && (serving_replicas(status) == 0 || status.conditions.iter().any(|it| total.contains(&it.reason)))
}

pub fn serving_replicas(status: &Status) -> usize {
    status.members.iter().filter(|member| member.serving).count()
}

pub fn has_blocked_sources(status: &Status) -> bool {
    status.conditions.iter().any(|it| it.kind == SOURCES_ALLOWED && it.status == "False")
}
