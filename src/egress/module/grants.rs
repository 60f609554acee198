//! Rights that the API server confirmed a moment ago. A refusal is never remembered.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::authorization::v1::SubjectAccessReviewSpec;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

/// How long a right outlives its withdrawal, at most. `docs/tenants.md` states it for users.
const LIFE: Duration = Duration::from_secs(2);
/// From this age on, using a grant has it asked for again in the background, so that a busy requester never waits.
const RENEWAL: Duration = Duration::from_secs(1);
const MOST: usize = 1024;

/// A digest of the user, the groups, the extras and the attributes, which have no bound on their size.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Question(Box<[u8]>);

impl Question {
    pub fn of(spec: &SubjectAccessReviewSpec) -> Result<Self, String> {
        let text = serde_json::to_vec(spec).map_err(|error| error.to_string())?;
        Ok(Self(digest(&SHA256, &text).as_ref().into()))
    }
}

struct Grant {
    asked: Instant,
    renewing: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Remembered {
    No,
    Yes,
    /// The caller is the one to ask again.
    Expiring,
}

impl Grant {
    fn at(&mut self, age: Duration) -> Remembered {
        match age {
            _ if age >= LIFE => Remembered::No,
            _ if age >= RENEWAL && !std::mem::replace(&mut self.renewing, true) => Remembered::Expiring,
            _ => Remembered::Yes,
        }
    }
}

/// Each question that was answered with yes.
#[derive(Default)]
pub(super) struct Grants(Mutex<HashMap<Question, Grant>>);

impl Grants {
    pub fn recall(&self, question: &Question) -> Remembered {
        self.0.lock().get_mut(question).map_or(Remembered::No, |grant| grant.at(grant.asked.elapsed()))
    }

    pub fn remember(&self, question: Question, asked: Instant) {
        let mut grants = self.0.lock();
        grants.retain(|_, grant| grant.asked.elapsed() < LIFE);
        if grants.len() < MOST {
            grants.insert(question, Grant { asked, renewing: false });
        }
    }

    pub fn forget(&self, question: &Question) {
        self.0.lock().remove(question);
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::authorization::v1::ResourceAttributes;

    use super::{Remembered::*, *};

    fn question(change: impl FnOnce(&mut SubjectAccessReviewSpec)) -> Question {
        let mut spec = SubjectAccessReviewSpec { user: Some("ada".into()), ..SubjectAccessReviewSpec::default() };
        change(&mut spec);
        Question::of(&spec).unwrap()
    }

    #[test]
    fn a_grant_answers_only_the_same_question() {
        let grants = Grants::default();
        grants.remember(question(|_| ()), Instant::now() + Duration::from_hours(1));
        assert_eq!(grants.recall(&question(|_| ())), Yes);
        assert_eq!(grants.recall(&question(|it| it.user = Some("bob".into()))), No);
        assert_eq!(grants.recall(&question(|it| it.groups = Some(vec!["staff".into()]))), No);
        assert_eq!(grants.recall(&question(|it| it.extra = Some([("scope".into(), vec![])].into()))), No);
        assert_eq!(grants.recall(&question(|it| it.resource_attributes = Some(ResourceAttributes::default()))), No);
    }

    #[test]
    fn a_grant_ends_two_seconds_after_it_was_asked_for() {
        let grants = Grants::default();
        grants.remember(question(|_| ()), Instant::now() - Duration::from_secs(2));
        assert_eq!(grants.recall(&question(|_| ())), No);
    }

    #[test]
    fn one_caller_renews_an_ageing_grant_and_a_refusal_ends_it() {
        let (mut grant, grants) = (Grant { asked: Instant::now(), renewing: false }, Grants::default());
        assert_eq!(
            [0, 1000, 1001, 1999, 2000].map(|ms| grant.at(Duration::from_millis(ms))),
            [Yes, Expiring, Yes, Yes, No]
        );
        grants.remember(question(|_| ()), Instant::now() + Duration::from_hours(1));
        grants.forget(&question(|_| ()));
        assert_eq!(grants.recall(&question(|_| ())), No);
    }

    #[test]
    fn only_so_many_grants_are_kept() {
        let (grants, fresh) = (Grants::default(), Instant::now() + Duration::from_hours(1));
        (0..=MOST).for_each(|user| grants.remember(question(|it| it.user = Some(user.to_string())), fresh));
        assert_eq!(grants.0.lock().len(), MOST);
    }
}
