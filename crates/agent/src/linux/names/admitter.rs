//! Keeps the kernel's sets equal to the learnt addresses, and tells the streams to other replicas what is new.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_netfilter::nftables::{
    DataAttribute, ListAttribute, NfTablesMessage, SetElementAttribute, SetElementList, SetElementMessage,
};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use crate::dataplane::{filter, firewall};
use crate::linux::netfilter::Netfilter;
use crate::protocol::learnt::{Admission, Learnt};
use crate::{Family, NamePattern};

/// An answer waits no longer for a replica, which may have just died.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// A replica that is so many answers behind is told everything anew.
const MOST_BEHIND: usize = 1024;
/// Addresses in one transaction, which must fit into a netlink attribute.
const MOST_AT_ONCE: usize = 512;

/// The news of one answer, after its number.
pub type News = (u64, Arc<[Admission]>);

pub struct Admitter {
    state: Mutex<State>,
    news: broadcast::Sender<News>,
    /// For each replica with a stream: the number of the last news that is in its kernel, or on its way to a standby.
    pub confirmed: watch::Sender<BTreeMap<IpAddr, u64>>,
}

#[derive(Default)]
struct State {
    names: Arc<[NamePattern]>,
    learnt: Learnt,
    number: u64,
    netfilter: Option<Netfilter>,
}

/// What a write does with the kernel's other addresses.
#[derive(Clone, Copy)]
enum Others {
    Keep,
    Delete,
}

impl Default for Admitter {
    fn default() -> Self {
        Self { state: Mutex::default(), news: broadcast::Sender::new(MOST_BEHIND), confirmed: watch::Sender::default() }
    }
}

impl Admitter {
    pub fn names(&self) -> Arc<[NamePattern]> {
        self.state.lock().names.clone()
    }

    pub fn count(&self) -> usize {
        self.state.lock().learnt.expire(Instant::now())
    }

    pub fn admits(&self, address: IpAddr) -> bool {
        self.state.lock().learnt.lifetime(address, Instant::now()).is_some()
    }

    pub fn list(&self, names: &[NamePattern]) {
        let mut state = self.state.lock();
        let is_narrowed = state.names.iter().any(|old| !names.iter().any(|name| name.covers(old)));
        if *state.names != *names {
            state.names = names.into();
        }
        if is_narrowed {
            // The kernel may have addresses from before a restart, of which nobody knows the names.
            let staying = state.learnt.keep_only(names);
            state.write(&staying, Others::Delete);
        }
    }

    /// Returns once a connection to these would pass, whichever replica it came to.
    pub async fn admit(&self, admissions: Vec<Admission>) {
        let number = {
            let mut state = self.state.lock();
            let (news, changed) = state.learn(admissions);
            if !news.is_empty() {
                state.number += 1;
                let _ = self.news.send((state.number, news.into()));
            }
            state.write(&changed, Others::Keep);
            state.number
        };
        // Also for an address that was known, as the answer that brought it may be waiting still.
        let mut confirmed = self.confirmed.subscribe();
        let _ =
            tokio::time::timeout(LONGEST_WAIT, confirmed.wait_for(|all| all.values().all(|it| *it >= number))).await;
    }

    /// Takes what another replica has learnt.
    pub fn adopt(&self, admissions: Vec<Admission>) {
        let mut state = self.state.lock();
        let (_, changed) = state.learn(admissions);
        state.write(&changed, Others::Keep);
    }

    /// All that is known, and the news from then on.
    pub fn follow(&self) -> (News, broadcast::Receiver<News>) {
        let state = self.state.lock();
        ((state.number, state.learnt.admissions(Instant::now()).into()), self.news.subscribe())
    }
}

impl State {
    /// Returns the news, and the addresses to write.
    fn learn(&mut self, mut admissions: Vec<Admission>) -> (Vec<Admission>, BTreeSet<IpAddr>) {
        admissions.retain(|it| self.names.iter().any(|name| name.covers(&it.name)));
        let changed = self.learnt.learn(&mut admissions, Instant::now());
        (admissions, changed)
    }

    /// After a failure all is forgotten, so that the next answer writes its addresses again.
    fn write(&mut self, addresses: &BTreeSet<IpAddr>, others: Others) {
        for family in Family::ALL {
            let own: Vec<IpAddr> = addresses.iter().copied().filter(|it| Family::of(*it) == family).collect();
            let (first, rest) = own.split_at(own.len().min(MOST_AT_ONCE));
            let rest = rest.chunks(MOST_AT_ONCE).map(|some| (some, Others::Keep));
            let mut parts = [(first, others)].into_iter().chain(rest);
            if let Err(error) = parts.try_for_each(|(some, others)| self.commit(family, some, others)) {
                tracing::warn!(%error, "cannot admit the addresses of a listed name");
                (self.netfilter, self.learnt) = (None, Learnt::default());
            }
        }
    }

    /// Older kernels keep the timeout of an element that exists, and all refuse to delete one that does not. So each is
    /// added, deleted and, if it stays, added again.
    fn commit(&mut self, family: Family, addresses: &[IpAddr], others: Others) -> io::Result<()> {
        let now = Instant::now();
        let set = [SetElementList::Table(firewall::TABLE.into()), SetElementList::Set(filter::learnt(family))];
        let message = |elements: Option<Vec<_>>| SetElementMessage {
            attributes: set.iter().cloned().chain(elements.map(SetElementList::Elements)).collect(),
        };
        let all = message(Some(addresses.iter().map(|address| element(*address, None)).collect()));
        let staying: Vec<_> =
            addresses.iter().filter_map(|it| Some(element(*it, Some(self.learnt.lifetime(*it, now)?)))).collect();
        let mut changes = match others {
            Others::Delete => vec![(NfTablesMessage::DeleteSetElement(message(None)), 0)],
            Others::Keep if addresses.is_empty() => return Ok(()),
            Others::Keep => vec![
                (NfTablesMessage::NewSetElement(all.clone()), NLM_F_CREATE),
                (NfTablesMessage::DeleteSetElement(all), 0),
            ],
        };
        changes.extend(
            (!staying.is_empty()).then(|| (NfTablesMessage::NewSetElement(message(Some(staying))), NLM_F_CREATE)),
        );
        match &mut self.netfilter {
            Some(netfilter) => netfilter,
            None => self.netfilter.insert(Netfilter::connect()?),
        }
        .commit(changes)
    }
}

fn element(address: IpAddr, lifetime: Option<Duration>) -> ListAttribute<SetElementAttribute> {
    let key = SetElementAttribute::Key(DataAttribute::Value(match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }));
    // A timeout of 0 would never end.
    let timeout = lifetime.map(|it| SetElementAttribute::Timeout(u64::try_from(it.as_millis()).unwrap_or(0).max(1)));
    ListAttribute::Element([key].into_iter().chain(timeout).collect())
}
