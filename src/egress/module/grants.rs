//! Rights that the API server confirmed a moment ago. A refusal is never remembered.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::authorization::v1::SubjectAccessReviewSpec;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

/// How long a right outlives its withdrawal, at most. `docs/admission.md` states it for users.
const LIFE: Duration = Duration::from_secs(2);
/// From this age on, one request asks again while the others go on, so that a busy requester's do not all wait at once.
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

impl Grant {
    fn serves(&mut self, age: Duration) -> bool {
        age < RENEWAL || age < LIFE && std::mem::replace(&mut self.renewing, true)
    }
}

/// Each question that was answered with yes.
#[derive(Default)]
pub(super) struct Grants(Mutex<HashMap<Question, Grant>>);

impl Grants {
    /// Whether the caller may go on without asking.
    pub fn holds(&self, question: &Question) -> bool {
        self.0.lock().get_mut(question).is_some_and(|grant| grant.serves(grant.asked.elapsed()))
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

    use super::*;

    fn question(change: impl FnOnce(&mut SubjectAccessReviewSpec)) -> Question {
        let mut spec = SubjectAccessReviewSpec { user: Some("ada".into()), ..SubjectAccessReviewSpec::default() };
        change(&mut spec);
        Question::of(&spec).unwrap()
    }

    #[test]
    fn a_grant_answers_only_the_same_question() {
        let grants = Grants::default();
        grants.remember(question(|_| ()), Instant::now() + Duration::from_hours(1));
        assert!(grants.holds(&question(|_| ())));
        assert!(!grants.holds(&question(|it| it.user = Some("bob".into()))));
        assert!(!grants.holds(&question(|it| it.groups = Some(vec!["staff".into()]))));
        assert!(!grants.holds(&question(|it| it.extra = Some([("scope".into(), vec![])].into()))));
        assert!(!grants.holds(&question(|it| it.resource_attributes = Some(ResourceAttributes::default()))));
    }

    #[test]
    fn a_grant_ends_two_seconds_after_it_was_asked_for() {
        let grants = Grants::default();
        grants.remember(question(|_| ()), Instant::now() - Duration::from_secs(2));
        assert!(!grants.holds(&question(|_| ())));
    }

    #[test]
    fn one_caller_renews_an_ageing_grant_and_a_refusal_ends_it() {
        let (mut grant, grants) = (Grant { asked: Instant::now(), renewing: false }, Grants::default());
        assert_eq!(
            [0, 1000, 1001, 1999, 2000].map(|ms| grant.serves(Duration::from_millis(ms))),
            [true, false, true, true, false]
        );
        grants.remember(question(|_| ()), Instant::now() + Duration::from_hours(1));
        grants.forget(&question(|_| ()));
        assert!(!grants.holds(&question(|_| ())));
    }

    #[test]
    fn only_so_many_grants_are_kept() {
        let (grants, fresh) = (Grants::default(), Instant::now() + Duration::from_hours(1));
        (0..=MOST).for_each(|user| grants.remember(question(|it| it.user = Some(user.to_string())), fresh));
        assert_eq!(grants.0.lock().len(), MOST);
    }
}
