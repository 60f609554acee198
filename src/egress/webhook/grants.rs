//! Rights that the API server confirmed a moment ago. A refusal is never remembered.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::authorization::v1::SubjectAccessReviewSpec;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

/// How long a right outlives its withdrawal, at most. `docs/admission.md` states it for users.
const LIFE: Duration = Duration::from_secs(2);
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

/// Each question that was answered with yes, and when it was asked.
#[derive(Default)]
pub(super) struct Grants(Mutex<HashMap<Question, Instant>>);

impl Grants {
    pub fn holds(&self, question: &Question) -> bool {
        self.0.lock().get(question).is_some_and(|asked| asked.elapsed() < LIFE)
    }

    pub fn remember(&self, question: Question, asked: Instant) {
        let mut grants = self.0.lock();
        grants.retain(|_, asked| asked.elapsed() < LIFE);
        if grants.len() < MOST {
            grants.insert(question, asked);
        }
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
    fn only_so_many_grants_are_kept() {
        let (grants, fresh) = (Grants::default(), Instant::now() + Duration::from_hours(1));
        (0..=MOST).for_each(|user| grants.remember(question(|it| it.user = Some(user.to_string())), fresh));
        assert_eq!(grants.0.lock().len(), MOST);
    }
}
