//! Whether OVN can be written to, for the two modules that do.
//!
//! A leader takes OVN's lock and only then confirms its Lease. A deposed one may get the lock for a moment, but it never
//! passes the second step, and the true leader takes the lock back. Every transaction asserts the lock.

use std::time::Duration;

use super::{Mode, Time};
use crate::ovn::{Cache, Error, Link, Transaction};

/// An election in OVN's cluster takes a moment, which should not show in any status.
const OUTAGE: Duration = Duration::from_secs(5);
/// A request that has had no answer for this long counts as an outage too.
const SILENCE: Duration = Duration::from_secs(10);
const LOCK_RETRY: Duration = Duration::from_secs(1);

pub struct OvnSeen<'a, C: Cache> {
    /// While the link is down, as it last was.
    pub cache: &'a C,
    pub changes: C::Changes,
    pub link: Link,
    /// Whether this session holds the lock.
    pub locked: bool,
}

#[derive(Debug)]
pub enum OvnRequest {
    /// Take the lock, and then confirm the Lease.
    Lock,
    Commit(Transaction),
}

#[derive(Debug)]
pub enum OvnReply {
    Locked(Result<(), LockError>),
    Committed(Result<(), Error>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LockError {
    #[error(transparent)]
    Ovn(#[from] Error),
    #[error("cannot confirm the right to write: {0}")]
    Unconfirmed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Access {
    Ready,
    /// It has been away too briefly to be worth a report.
    #[default]
    Connecting,
    Unreachable(String),
}

/// Keeps the lock, and has at most one request under way.
#[derive(Debug)]
pub struct OvnSession {
    needs_lock: bool,
    access: Access,
    /// The session in which the lock was asked for, and whether the Lease was then confirmed.
    lock: Option<(u64, bool)>,
    lock_failure: Option<(LockError, Time)>,
    request_sent: Option<Time>,
    lost_at: Option<Time>,
}

impl OvnSession {
    pub fn new(mode: Mode) -> Self {
        let needs_lock = mode == Mode::Manage;
        Self {
            needs_lock,
            access: Access::Connecting,
            lock: None,
            lock_failure: None,
            request_sent: None,
            lost_at: None,
        }
    }

    /// Returns the result if the reply is to a transaction.
    pub fn finish(&mut self, reply: OvnReply, now: Time) -> Option<Result<(), Error>> {
        self.request_sent = None;
        match reply {
            OvnReply::Committed(result) => return Some(result),
            OvnReply::Locked(Ok(())) => (self.lock, self.lock_failure) = (self.lock.map(|(it, _)| (it, true)), None),
            OvnReply::Locked(Err(error)) => self.lock_failure = Some((error, now)),
        }
        None
    }

    /// Returns whether the access changed, and the request for the lock if one is due.
    pub fn update<C: Cache>(&mut self, seen: &OvnSeen<C>, now: Time) -> (bool, Option<OvnRequest>) {
        let mut request = None;
        let problem = match &seen.link {
            Link::Down { reason } => Some(reason.clone()),
            Link::Up { session } if self.needs_lock && !(seen.locked && self.lock == Some((*session, true))) => {
                if self.request_sent.is_none()
                    && self.lock_failure.as_ref().is_none_or(|(_, at)| now >= *at + LOCK_RETRY)
                {
                    (self.lock, self.request_sent, request) =
                        (Some((*session, false)), Some(now), Some(OvnRequest::Lock));
                }
                Some(
                    self.lock_failure
                        .as_ref()
                        .map_or("it has not granted the lock".into(), |(error, _)| error.to_string()),
                )
            }
            Link::Up { .. } => None,
        };
        self.lost_at = problem.is_some().then(|| self.lost_at.unwrap_or(now));
        let is_silent = self.request_sent.is_some_and(|sent| now >= sent + SILENCE);
        let access = match problem {
            Some(cause) if self.lost_at.is_some_and(|since| now >= since + OUTAGE) => Access::Unreachable(cause),
            Some(_) => Access::Connecting,
            None if is_silent => Access::Unreachable("it answers no transaction".into()),
            None => Access::Ready,
        };
        (std::mem::replace(&mut self.access, access) != self.access, request)
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Whether a transaction may be sent now. It must be planned from the cache as it is now.
    pub fn is_idle(&self) -> bool {
        self.access == Access::Ready && self.request_sent.is_none()
    }

    pub fn commit(&mut self, transaction: Transaction, now: Time) -> OvnRequest {
        self.request_sent = Some(now);
        OvnRequest::Commit(transaction)
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        let retry = self.lock_failure.as_ref().map(|(_, at)| *at + LOCK_RETRY);
        let all = [retry, self.lost_at.map(|since| since + OUTAGE), self.request_sent.map(|sent| sent + SILENCE)];
        all.into_iter().flatten().filter(|due| *due > now).min()
    }
}
