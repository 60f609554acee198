//! What the shared Secret holds, and what it should hold next. No I/O.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    authority::Authority,
    certificate::{self, BACKDATING, Certificate},
    error::Error,
};

/// How long replaced CAs stay trusted. Replicas leave them within a minute; the rest is for one that is cut off.
const OVERLAP: Duration = Duration::from_hours(1);

#[derive(Clone, PartialEq)]
pub(crate) struct Contents {
    pub(crate) authority: Authority,
    /// Replaced CAs, under which some replica may still be serving.
    previous: Vec<Certificate>,
}

impl Contents {
    /// Reads a Secret's `data`, or gives nothing if it holds no usable CA.
    pub(crate) fn from_data(data: &Value) -> Option<Self> {
        let bytes = |key: &str| STANDARD.decode(data[key].as_str()?).ok();
        let authority = Authority::from_pem(&bytes("ca.crt")?, &bytes("ca.key")?)?;
        Some(Self { authority, previous: certificate::from_pem(&bytes("previous.crt").unwrap_or_default()) })
    }

    pub(crate) fn to_data(&self) -> Value {
        json!({
            "ca.crt": STANDARD.encode(certificate::to_pem(std::slice::from_ref(&self.authority.certificate))),
            "ca.key": STANDARD.encode(&self.authority.key_pem),
            "previous.crt": STANDARD.encode(certificate::to_pem(&self.previous)),
        })
    }

    pub(crate) fn bundle(&self) -> Vec<Certificate> {
        [&self.authority.certificate].into_iter().chain(&self.previous).cloned().collect()
    }

    /// What should follow `present`. When the Secret was lost, `in_use` tells which CAs replicas may be serving under.
    pub(crate) fn next(
        present: Option<&Self>,
        in_use: impl IntoIterator<Item = Certificate>,
        lifetime: Duration,
        now: SystemTime,
    ) -> Result<Self, Error> {
        let replacing = |previous| Ok(Self { authority: Authority::generate(lifetime, now)?, previous });
        let Some(present) = present else { return replacing(certificate::live(in_use, now)) };
        let Certificate { not_before, not_after, .. } = present.authority.certificate;
        if certificate::due(not_before, not_after, now) {
            return replacing(certificate::live(present.bundle(), now));
        }
        let overlapping = now < not_before + BACKDATING + OVERLAP;
        let previous = if overlapping { certificate::live(present.previous.clone(), now) } else { Vec::new() };
        Ok(Self { authority: present.authority.clone(), previous })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn next(present: Option<&Contents>, age: Duration) -> Contents {
        Contents::next(present, [], 30 * DAY, SystemTime::UNIX_EPOCH + 20_000 * DAY + age).unwrap()
    }

    #[test]
    fn a_ca_is_replaced_at_two_thirds_of_its_life_and_trusted_for_an_hour_more() {
        let first = next(None, Duration::ZERO);
        assert!(next(Some(&first), (20 * DAY).saturating_sub(Duration::from_secs(1))) == first);
        let second = next(Some(&first), 20 * DAY);
        assert!(second.authority != first.authority);
        assert_eq!(second.previous, first.bundle());
        assert!(next(Some(&second), 20 * DAY + OVERLAP / 2) == second);
        let later = next(Some(&second), 20 * DAY + OVERLAP);
        assert_eq!(later.bundle(), [second.authority.certificate]);
    }

    #[test]
    fn a_ca_made_while_the_clock_was_ahead_is_replaced_once() {
        let early = next(None, 5 * DAY);
        let corrected = next(Some(&early), DAY);
        assert!(corrected.authority.certificate.not_before < early.authority.certificate.not_before - 3 * DAY);
        assert!(next(Some(&corrected), DAY) == corrected);
    }

    #[test]
    fn an_expired_ca_is_replaced_and_not_trusted() {
        let first = next(None, Duration::ZERO);
        let second = next(Some(&first), 31 * DAY);
        assert!(second.authority != first.authority && second.previous.is_empty());
    }

    #[test]
    fn a_lost_secret_keeps_trusting_the_cas_in_use() {
        let old = Authority::generate(DAY, SystemTime::now()).unwrap().certificate;
        let made = Contents::next(None, [old.clone(), old.clone()], DAY, SystemTime::now()).unwrap();
        assert_eq!(made.previous, [old]);
        assert!(Contents::from_data(&made.to_data()) == Some(made));
    }

    #[test]
    fn a_key_of_another_ca_is_not_usable() {
        let mut data = next(None, DAY).to_data();
        data["ca.key"] = next(None, DAY).to_data()["ca.key"].take();
        assert!(Contents::from_data(&data).is_none());
        assert!(Contents::from_data(&Value::Null).is_none());
    }
}
