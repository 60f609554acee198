//! A host name among a gateway's destinations.

use std::fmt;

use serde::{Deserialize, Serialize};

const WILDCARD: &str = "*.";

/// In lower case, and without a final dot. One that begins with `*.` stands for every name below the rest, at any depth.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NamePattern(String);

impl NamePattern {
    /// `labels` are a name's, without the root's. A label may hold any byte, a dot too.
    pub fn matches(&self, labels: &[impl AsRef<[u8]>]) -> bool {
        let below = self.0.strip_prefix(WILDCARD);
        let mut theirs = labels.iter().rev();
        let mut own = below.unwrap_or(&self.0).rsplit('.');
        own.all(|own| theirs.next().is_some_and(|it| it.as_ref().eq_ignore_ascii_case(own.as_bytes())))
            && theirs.next().is_some() == below.is_some()
    }

    /// Whether every name of `other` is one of its own.
    pub fn covers(&self, other: &Self) -> bool {
        self.matches(&other.0.split('.').collect::<Vec<_>>())
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.starts_with(WILDCARD)
    }
}

impl TryFrom<String> for NamePattern {
    /// Words that follow the name.
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.strip_suffix('.').unwrap_or(&text).to_ascii_lowercase();
        let name = text.strip_prefix(WILDCARD).unwrap_or(&text);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len()) && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        };
        if name.parse::<std::net::IpAddr>().is_ok() || name.parse::<ipnet::IpNet>().is_ok() {
            Err("is an address and no name")
        } else if name.contains([':', '/']) {
            Err("must be only a host name, with no scheme, port or path")
        } else if name.contains('*') {
            Err("may have a wildcard only as its whole first label, as in *.pay.example")
        } else if name.starts_with('.') {
            Err("begins with a dot; for every name below one, write it as *.pay.example")
        } else if !name.is_ascii() {
            Err("is not ASCII; write it in Punycode, as DNS has it")
        } else if name.len() > 253 || !name.split('.').all(is_label) {
            Err("is not a host name: at most 253 characters, in labels of 1 to 63 letters, digits, - and _")
        } else {
            Ok(Self(text))
        }
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_label_by_label_in_any_case() {
        for (pattern, labels, matches) in [
            ("API.bank.example.", &["api", "Bank", "example"][..], true),
            ("api.bank.example", &["x", "api", "bank", "example"], false),
            ("api.bank.example", &["bank", "example"], false),
            ("api.bank.example", &["api.bank", "example"], false),
            ("*.pay.example", &["eu", "pay", "example"], true),
            ("*.pay.example", &["a", "b", "pay", "example"], true),
            ("*.pay.example", &["pay", "example"], false),
            ("*.pay.example", &["eu", "repay", "example"], false),
            ("*.pay.example", &["eu", "pay", "example", "shop", "svc", "cluster", "local"], false),
        ] {
            let pattern = NamePattern::try_from(pattern.to_owned()).unwrap();
            assert_eq!(pattern.matches(labels), matches, "{pattern} and {labels:?}");
        }
    }

    #[test]
    fn what_is_no_name_is_refused_with_the_reason() {
        for (text, reason) in [
            ("203.0.113.7", "is an address"),
            ("https://bank.example/", "no scheme, port or path"),
            ("bank.example:443", "no scheme, port or path"),
            ("*", "whole first label"),
            ("api-*.example", "whole first label"),
            ("bücher.example", "Punycode"),
            ("", "not a host name"),
            ("a..b", "not a host name"),
            ("a b.example", "not a host name"),
        ] {
            let refusal = NamePattern::try_from(text.to_owned()).unwrap_err();
            assert!(refusal.contains(reason), "{text}: {refusal}");
        }
    }
}
