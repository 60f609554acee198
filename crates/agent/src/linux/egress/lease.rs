//! Puts the election's decision into the kernel: the rules of the chain `lease`, and the route to the holder.
//!
//! A lease ends at a time of day. A timeout would count from the moment of writing, and an agent may be frozen just before.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use netlink_packet_core::{DefaultNla, NLM_F_APPEND, NLM_F_CREATE};
use netlink_packet_netfilter::nftables::{
    Cmp, DataAttribute, Expressions, Immediate, Meta, MetaKey, NfTablesMessage, Operator, Payload, Register,
    RuleAttribute, RuleMessage, Verdict, VerdictAttribute,
};
use nix::libc::{NF_ACCEPT, NF_DROP};

use crate::dataplane::firewall::TABLE;
use crate::dataplane::interfaces::Interfaces;
use crate::dataplane::marks::{LEASE, OPEN_ONLY};
use crate::dataplane::routing::{self, Route, TO_HOLDER};
use crate::linux::netfilter::Netfilter;
use crate::linux::netlink::Netlink;
use crate::protocol::Mac;
use crate::protocol::election::{Forwarding, Lease, Scope};

/// The kernel removes a link's routes when it goes down, however briefly.
const ROUTE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Forwarder {
    netfilter: Netfilter,
    netlink: Netlink,
    rules: Option<(Option<Lease>, Option<Mac>)>,
    routes: Option<((Vec<Route>, Mac), Instant)>,
}

impl Forwarder {
    pub fn connect() -> anyhow::Result<Self> {
        let netfilter = Netfilter::connect().context("cannot open netfilter's socket")?;
        Ok(Self { netfilter, netlink: Netlink::connect()?, rules: None, routes: None })
    }

    /// An error is fatal, as the other replicas must not be told what the kernel does not do.
    pub async fn apply(&mut self, forwarding: &Forwarding, families: &[Interfaces]) -> anyhow::Result<()> {
        let holder = forwarding.relay.clone().unwrap_or_default();
        let routes = families.iter().filter_map(|it| routing::route_to_holder(it, &holder.internal)).collect();
        let wanted = (routes, holder.mac);
        // A standby that takes over loses its route, and must not before it has the lease.
        let is_route_first = forwarding.lease.is_none();
        if is_route_first {
            self.route(&wanted).await;
        }
        let rules = (forwarding.lease, forwarding.not_from);
        if self.rules.replace(rules) != Some(rules) {
            let context = "cannot write the lease; egress addresses need nftables of Linux 5.4 or later";
            self.netfilter.commit(changes(rules.0, rules.1)).context(context)?;
        }
        self.route(&wanted).await;
        Ok(())
    }

    async fn route(&mut self, wanted @ (routes, mac): &(Vec<Route>, Mac)) {
        if self.routes.as_ref().is_some_and(|(set, at)| set == wanted && at.elapsed() < ROUTE_INTERVAL) {
            return;
        }
        let written = async {
            for (link, holder) in routes.iter().filter_map(|route| route.link.zip(route.gateway)) {
                self.netlink.set_neighbour(link, holder, *mac).await?;
            }
            self.netlink.set_routes(&[TO_HOLDER], routes).await
        };
        // The link may just have gone down.
        if let Err(error) = written.await {
            tracing::warn!(error = format!("{error:#}"), "cannot route to the holder");
        }
        self.routes = Some((wanted.clone(), Instant::now()));
    }
}

fn changes(lease: Option<Lease>, not_from: Option<Mac>) -> Vec<(NfTablesMessage, u16)> {
    let chain = || vec![RuleAttribute::Table(TABLE.into()), RuleAttribute::Chain(LEASE.into())];
    let code = |verdict: i32| vec![VerdictAttribute::Code(Verdict::Other(verdict.cast_unsigned()))];
    let covered = lease.map(|Lease { until, scope }| match scope {
        Scope::Everything => (before(until), code(NF_ACCEPT)),
        Scope::OpenConnections => {
            (before(until), vec![VerdictAttribute::Code(Verdict::Goto), VerdictAttribute::Chain(OPEN_ONLY.into())])
        }
        Scope::RelayedBy(mac) => ([before(until), sent_by(mac)].concat(), code(NF_ACCEPT)),
    });
    let rules = covered.into_iter().chain(not_from.map(|mac| (sent_by(mac), code(NF_DROP)))).map(|(tests, verdict)| {
        let verdict =
            [Immediate::DestinationRegister(Register::Verdict), Immediate::Data(DataAttribute::Verdict(verdict))];
        let expressions = tests.into_iter().chain([Expressions::Immediate(verdict.into())]).map(Into::into).collect();
        let attributes = [chain(), vec![RuleAttribute::Expressions(expressions)]].concat();
        (NfTablesMessage::NewRule(RuleMessage { attributes }), NLM_F_CREATE | NLM_F_APPEND)
    });
    [(NfTablesMessage::DeleteRule(RuleMessage { attributes: chain() }), 0)].into_iter().chain(rules).collect()
}

/// `meta time < until`
fn before(until: Instant) -> Vec<Expressions> {
    // In this order, a pause between the two readings only shortens the lease.
    let (date, now) = (SystemTime::now(), Instant::now());
    let end = (date + until.saturating_duration_since(now)).duration_since(UNIX_EPOCH).unwrap_or_default();
    let nanoseconds = u64::try_from(end.as_nanos()).unwrap_or_default();
    // The kernel compares bytes, so the time is turned to network order: the source and destination registers, the
    // operation, the length and the size of an element, from linux/netfilter/nf_tables.h.
    let attributes = (1..).zip([1_u32, 1, 1, 8, 8]).map(|(kind, it)| DefaultNla::new(kind, it.to_be_bytes().into()));
    vec![
        Expressions::Meta(vec![Meta::DestinationRegister(Register::Reg1), Meta::Key(MetaKey::TimeNs)]),
        Expressions::Other { expression_type: "byteorder".into(), attributes: attributes.collect() },
        compare(Operator::LessThan, &nanoseconds.to_be_bytes()),
    ]
}

/// `ether saddr mac`
fn sent_by(mac: Mac) -> Vec<Expressions> {
    let load = [Payload::DestinationRegister(Register::Reg1), Payload::Base(0), Payload::Offset(6), Payload::Len(6)];
    vec![Expressions::Payload(load.into()), compare(Operator::Equal, &mac)]
}

fn compare(operator: Operator, value: &[u8]) -> Expressions {
    let value = Cmp::Data(DataAttribute::Value(value.into()));
    Expressions::Cmp(vec![Cmp::SourceRegister(Register::Reg1), Cmp::Op(operator), value])
}
