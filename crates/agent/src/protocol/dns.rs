//! Finds the addresses of listed names in a resolver's answer.

use std::net::IpAddr;

use domain::base::iana::{Class, Opcode, Rcode};
use domain::base::name::ToLabelIter;
use domain::base::{Message, MessageBuilder, ParsedName};
use domain::rdata::{A, Aaaa, Cname};

use super::learnt::Admission;
use crate::NamePattern;

/// Resolvers give up on far shorter chains of aliases.
const MOST_ALIASES: usize = 32;
/// Of one answer. It bounds the kernel's transaction, and what one lookup can push out.
const MOST_ADDRESSES: usize = 256;
/// What a client takes over UDP unless it says more.
const LEAST_PAYLOAD: u16 = 512;

type Name<'a> = ParsedName<&'a [u8]>;

/// Nothing unless `answer` is whole, well formed and about `query`. Only the addresses count that the question leads to,
/// and only if the question or an alias on the way is among `names`.
pub fn admissions(query: &[u8], answer: &[u8], names: &[NamePattern]) -> Vec<Admission> {
    read(query, answer, names).unwrap_or_default()
}

fn read(query: &[u8], answer: &[u8], names: &[NamePattern]) -> Option<Vec<Admission>> {
    let (query, answer) = (Message::from_octets(query).ok()?, Message::from_octets(answer).ok()?);
    let header = answer.header();
    if !answer.is_answer(&query) || answer.is_error() || header.tc() || header.opcode() != Opcode::QUERY {
        return None;
    }
    let (mut aliases, mut addresses) = (Vec::<(Name, Name)>::new(), Vec::<(Name, IpAddr, u32)>::new());
    for record in answer.answer().ok()? {
        let record = record.ok()?;
        let (owner, seconds) = (record.owner().deref_octets(), record.ttl().as_secs());
        if record.class() != Class::IN {
            continue;
        }
        let v4 = record.to_record::<A>().ok()?.map(|it| IpAddr::V4(it.data().addr()));
        let v6 = record.to_record::<Aaaa>().ok()?.map(|it| IpAddr::V6(it.data().addr()));
        // A client that is given an IPv4 address in IPv6 form connects over IPv4.
        addresses.extend(v4.or(v6).map(|address| (owner, address.to_canonical(), seconds)));
        aliases.extend(record.to_record::<Cname<Name>>().ok()?.map(|it| (owner, *it.data().cname())));
    }
    answer.iter().try_for_each(|record| record.map(drop)).ok()?;

    let (mut name, mut listed) = (answer.sole_question().ok()?.into_qname(), None);
    for _ in 0..MOST_ALIASES {
        let labels: Vec<&[u8]> = name.iter_labels().filter(|it| !it.is_root()).map(AsRef::as_ref).collect();
        listed = listed.or_else(|| names.iter().find(|pattern| pattern.matches(&labels)));
        let Some((_, target)) = aliases.iter().find(|(alias, _)| *alias == name) else {
            let own = addresses.iter().filter(|(owner, ..)| *owner == name).take(MOST_ADDRESSES);
            return own.map(|(_, address, ttl)| Some(Admission::of_record(*address, listed?.clone(), *ttl))).collect();
        };
        name = *target;
    }
    None
}

/// `answer` if the sender of `query` takes so much over UDP, or else one that tells it to ask over TCP.
pub fn fit_for_udp(query: &[u8], answer: Vec<u8>) -> Option<Vec<u8>> {
    let query = Message::from_octets(query).ok()?;
    if answer.len() <= query.opt().map_or(0, |it| it.udp_payload_size()).max(LEAST_PAYLOAD).into() {
        return Some(answer);
    }
    let mut short = MessageBuilder::new_vec().start_answer(&query, Rcode::NOERROR).ok()?;
    short.header_mut().set_ra(true);
    short.header_mut().set_tc(true);
    Some(short.finish())
}

#[cfg(test)]
mod tests {
    use domain::base::{Name, Rtype};
    use proptest::prelude::*;

    use super::*;

    fn name(text: &str) -> Name<Vec<u8>> {
        text.parse().unwrap()
    }

    fn query(text: &str) -> Vec<u8> {
        let mut query = MessageBuilder::new_vec().question();
        query.push((name(text), Rtype::A)).unwrap();
        query.finish()
    }

    /// Each record is an owner, and an address or the target of an alias.
    fn answer(question: &str, records: &[(&str, &str)]) -> Vec<u8> {
        let query = Message::from_octets(query(question)).unwrap();
        let mut answer = MessageBuilder::new_vec().start_answer(&query, Rcode::NOERROR).unwrap();
        for (owner, data) in records {
            match data.parse() {
                Ok(IpAddr::V4(address)) => answer.push((name(owner), 5, A::new(address))),
                Ok(IpAddr::V6(address)) => answer.push((name(owner), 5, Aaaa::new(address))),
                Err(_) => answer.push((name(owner), 5, Cname::new(name(data)))),
            }
            .unwrap();
        }
        answer.finish()
    }

    fn admitted(question: &str, answer: &[u8]) -> Vec<String> {
        let names = ["bank.example", "*.pay.example"].map(|it| NamePattern::try_from(it.to_owned()).unwrap());
        admissions(&query(question), answer, &names).iter().map(|it| it.address.to_string()).collect()
    }

    #[test]
    fn only_what_a_listed_name_leads_to_is_admitted() {
        let (one, two) = ("203.0.113.1", "2001:db8::2");
        for (question, records, expected) in [
            ("Bank.example", &[("bank.EXAMPLE", one), ("bank.example", two)][..], &[one, two][..]),
            ("eu.pay.example", &[("edge.cdn", one), ("a.cdn", "edge.cdn"), ("eu.pay.example", "a.cdn")], &[one]),
            ("bank.shop.svc", &[("bank.shop.svc", "bank.example"), ("bank.example", one)], &[one]),
            ("bank.example", &[("bank.example", "::ffff:203.0.113.1")], &[one]),
            ("bank.example", &[("bank.example", one), ("other.example", two)], &[one]),
            ("other.example", &[("other.example", one), ("bank.example", two)], &[]),
            ("bank.example", &[("bank.example", "a.cdn"), ("a.cdn", "bank.example"), ("a.cdn", one)], &[]),
        ] {
            assert_eq!(admitted(question, &answer(question, records)), expected, "{records:?}");
        }
    }

    #[test]
    fn an_answer_that_is_damaged_or_to_another_query_admits_nothing() {
        let good = answer("bank.example", &[("bank.example", "203.0.113.1")]);
        assert_eq!(admitted("bank.example", &good).len(), 1);
        assert!(admitted("other.example", &good).is_empty());
        // The id, a query, truncation, an update, a failure, and a missing record in each section.
        for (byte, bits) in [(1, 1), (2, 0x80), (2, 0x02), (2, 0x28), (3, 2), (7, 2), (9, 1), (11, 1)] {
            let mut changed = good.clone();
            changed[byte] ^= bits;
            assert!(admitted("bank.example", &changed).is_empty(), "byte {byte} ^ {bits:#x}");
        }
        assert!((0..good.len()).all(|length| admitted("bank.example", &good[..length]).is_empty()));
    }

    #[test]
    fn an_answer_that_the_client_cannot_take_tells_it_to_use_tcp() {
        let (query, short) = (query("bank.example"), answer("bank.example", &[("bank.example", "203.0.113.1")]));
        assert_eq!(fit_for_udp(&query, short.clone()), Some(short));
        let long = answer("bank.example", &[("bank.example", "203.0.113.1"); 40]);
        let cut = Message::from_octets(fit_for_udp(&query, long).unwrap()).unwrap();
        assert!(cut.header().tc() && cut.is_answer(&Message::from_octets(query).unwrap()));
    }

    proptest! {
        #[test]
        fn no_damage_admits_more_than_the_records_hold(changes in prop::collection::vec((0..90_usize, any::<u8>()), 1..6)) {
            let mut bytes = answer("bank.example", &[("bank.example", "a.cdn"), ("a.cdn", "203.0.113.1")]);
            for (at, value) in changes {
                let at = at % bytes.len();
                bytes[at] = value;
            }
            prop_assert!(admitted("bank.example", &bytes).len() <= 1);
        }
    }
}
