//! The addresses that listed names have led to, and until when new connections to them are let through.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::NamePattern;

/// Past it, those that would end soonest make room. So a new answer is always admitted.
pub const MOST_ADDRESSES: usize = 16_384;
/// Programs use an answer for a while after its TTL, which may be 0.
const GRACE_SECONDS: u32 = 60;
/// An admission lasts this much longer than it must, so that most lookups need not prolong it.
const SLACK_SECONDS: u32 = 10;
const MOST_SECONDS: u32 = 86_400;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admission {
    pub address: IpAddr,
    /// It ends early if this leaves the list.
    pub name: NamePattern,
    pub seconds: u32,
}

impl Admission {
    pub fn of_record(address: IpAddr, name: NamePattern, ttl: u32) -> Self {
        Self { address, name, seconds: ttl.min(MOST_SECONDS) + GRACE_SECONDS + SLACK_SECONDS }
    }
}

#[derive(Debug, Default)]
pub struct Learnt {
    ends: BTreeMap<IpAddr, BTreeMap<NamePattern, Instant>>,
    by_end: BTreeSet<(Instant, IpAddr, NamePattern)>,
}

impl Learnt {
    /// Leaves in `admissions` those that were news, and returns the addresses whose [`lifetime`](Self::lifetime) changed.
    pub fn learn(&mut self, admissions: &mut Vec<Admission>, now: Instant) -> BTreeSet<IpAddr> {
        let after = |seconds: u32| now + Duration::from_secs(seconds.into());
        let mut changed = BTreeSet::new();
        self.expire(now);
        admissions.retain(|Admission { address, name, seconds }| {
            let known = self.ends.get(address).and_then(|ends| ends.get(name)).copied();
            if known.is_some_and(|end| end >= after(seconds.saturating_sub(SLACK_SECONDS))) {
                return false;
            }
            let is_full = self.by_end.len() >= MOST_ADDRESSES;
            let soonest = || self.by_end.iter().take_while(|_| is_full).find(|it| !changed.contains(&it.1)).cloned();
            if let Some(old) = known.map(|end| (end, *address, name.clone())).or_else(soonest) {
                changed.insert(self.forget(&old));
            }
            self.ends.entry(*address).or_default().insert(name.clone(), after(*seconds));
            self.by_end.insert((after(*seconds), *address, name.clone()));
            changed.insert(*address);
            true
        });
        changed
    }

    /// Forgets what other names led to, and returns the addresses that are left.
    pub fn keep_only(&mut self, names: &[NamePattern]) -> BTreeSet<IpAddr> {
        let is_unlisted = |name| !names.iter().any(|listed| listed.covers(name));
        let unlisted: Vec<_> = self.by_end.iter().filter(|(.., name)| is_unlisted(name)).cloned().collect();
        for entry in &unlisted {
            self.forget(entry);
        }
        self.ends.keys().copied().collect()
    }

    /// `None` if it is not admitted.
    pub fn lifetime(&self, address: IpAddr, now: Instant) -> Option<Duration> {
        self.ends.get(&address)?.values().max()?.checked_duration_since(now)
    }

    /// All of them, for a replica that has none.
    pub fn admissions(&self, now: Instant) -> Vec<Admission> {
        let admission = |(end, address, name): &(Instant, IpAddr, NamePattern)| {
            let seconds = end.checked_duration_since(now)?.as_secs().try_into().ok()?;
            Some(Admission { address: *address, name: name.clone(), seconds })
        };
        self.by_end.iter().filter_map(admission).collect()
    }

    /// Returns how many addresses are left.
    pub fn expire(&mut self, now: Instant) -> usize {
        while let Some(first) = self.by_end.first().filter(|(end, ..)| *end <= now).cloned() {
            self.forget(&first);
        }
        self.ends.len()
    }

    fn forget(&mut self, entry @ (_, address, name): &(Instant, IpAddr, NamePattern)) -> IpAddr {
        self.by_end.remove(entry);
        let mut others = self.ends.remove(address).unwrap_or_default();
        others.remove(name);
        self.ends.extend((!others.is_empty()).then_some((*address, others)));
        *address
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admission(number: u32, name: &str, ttl: u32) -> Admission {
        Admission::of_record(IpAddr::V4(number.into()), name.to_owned().try_into().unwrap(), ttl)
    }

    #[test]
    fn an_address_lasts_a_minute_past_every_answer_and_most_answers_are_no_news() {
        let (mut learnt, start, mut news) = (Learnt::default(), Instant::now(), 0);
        for second in 0..100 {
            let (now, mut answer) = (start + Duration::from_secs(second), vec![admission(1, "a.example", 5)]);
            learnt.learn(&mut answer, now);
            news += answer.len();
            assert!(learnt.lifetime(IpAddr::V4(1.into()), now) >= Some(Duration::from_secs(65)), "at {second} s");
        }
        assert_eq!(news, 10);
        assert_eq!(learnt.expire(start + Duration::from_secs(175)), 0);
    }

    #[test]
    fn a_full_table_admits_a_whole_new_answer_and_stays_as_large() {
        let (mut learnt, now) = (Learnt::default(), Instant::now());
        learnt.learn(&mut (100..).take(MOST_ADDRESSES).map(|it| admission(it, "a.example", it)).collect(), now);
        let changed = learnt.learn(&mut vec![admission(1, "a.example", 0), admission(2, "a.example", 0)], now);
        let admitted: Vec<_> = changed.iter().map(|it| (it.to_string(), learnt.lifetime(*it, now).is_some())).collect();
        let expected = [("0.0.0.1", true), ("0.0.0.2", true), ("0.0.0.100", false), ("0.0.0.101", false)];
        assert_eq!(admitted, expected.map(|(address, is)| (address.to_owned(), is)));
        assert_eq!(learnt.expire(now), MOST_ADDRESSES);
    }

    #[test]
    fn a_name_that_leaves_the_list_takes_only_the_addresses_that_no_other_has() {
        let (mut learnt, now) = (Learnt::default(), Instant::now());
        let mut all =
            vec![admission(1, "a.example", 0), admission(2, "a.example", 0), admission(2, "b.pay.example", 0)];
        learnt.learn(&mut all, now);
        learnt.keep_only(&["*.pay.example".to_owned().try_into().unwrap()]);
        assert_eq!(learnt.admissions(now), [admission(2, "b.pay.example", 0)]);
    }
}
