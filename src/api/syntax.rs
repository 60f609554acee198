//! Addresses, names, labels and selectors, held to Kubernetes' own rules. An error is a whole message.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    net::IpAddr,
};

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

const ON_LABELS: [&str; 4] = ["In", "NotIn", "Exists", "DoesNotExist"];

/// Shows a user's text in a message: quoted, escaped and cut short.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(80) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn has_leading_zero(number: &str) -> bool {
    is_digits(number) && number.len() > 1 && number.starts_with('0')
}

pub fn address(text: &str) -> Result<IpAddr, String> {
    let shown = Quoted(text);
    match text.parse::<IpAddr>() {
        Ok(address) if address.to_canonical() != address => {
            Err(format!("{shown} is ambiguous: it is an IPv4 address in IPv6 form; write {}", address.to_canonical()))
        }
        Ok(address) => Ok(address),
        Err(_) if text.split('.').count() == 4 && text.split('.').any(has_leading_zero) => {
            Err(format!("{shown} is ambiguous: some programs read a leading zero as octal; remove it"))
        }
        Err(_) if text.parse::<IpNet>().is_ok() => {
            Err(format!("{shown} is not an IP address; remove the prefix length"))
        }
        Err(_) => Err(format!("{shown} is not an IP address")),
    }
}

/// A CIDR, with any host bits still set, or a bare address.
pub fn network(text: &str) -> Result<IpNet, String> {
    let Some((host, length)) = text.split_once('/') else { return address(text).map(IpNet::from) };
    let host = address(host).map_err(|reason| format!("{} is not a CIDR: {reason}", Quoted(text)))?;
    let length = length.parse().ok().filter(|_| is_digits(length) && !has_leading_zero(length));
    length.and_then(|length| IpNet::new(host, length).ok()).ok_or_else(|| {
        let most = IpNet::from(host).prefix_len();
        format!("{} is not a CIDR: the prefix length must be from 0 to {most}, with no leading zero", Quoted(text))
    })
}

/// The networks of a list that parse.
pub fn networks(list: &[String]) -> impl Iterator<Item = IpNet> {
    list.iter().filter_map(|text| network(text).ok())
}

/// Whether `text` begins and ends with an `edge` character and has only those and `inner` ones between.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

/// Whether `text` can name an object: a DNS subdomain.
pub fn is_name(text: &str) -> bool {
    text.len() <= 253
        && text.split('.').all(|part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-"))
}

pub fn name(text: &str) -> Result<(), String> {
    is_name(text).then_some(()).ok_or_else(|| {
        format!("{} is not an object's name: use up to 253 lower-case letters, digits, '-' and '.'", Quoted(text))
    })
}

fn is_label_part(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

const LABEL_PART: &str = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

pub fn label_key(text: &str) -> Result<(), String> {
    let valid =
        text.split_once('/').map_or_else(|| is_label_part(text), |(to, rest)| is_name(to) && is_label_part(rest));
    valid.then_some(()).ok_or_else(|| {
        format!("{} is not a label key: after an optional domain and '/', use {LABEL_PART}", Quoted(text))
    })
}

pub fn label_value(text: &str) -> Result<(), String> {
    let valid = text.is_empty() || is_label_part(text);
    valid.then_some(()).ok_or_else(|| format!("{} is not a label value: use {LABEL_PART}", Quoted(text)))
}

/// Calls `error` with the field and the message of each problem.
pub fn check_label_selector(selector: &LabelSelector, path: &str, error: &mut impl FnMut(String, String)) {
    if let Some(labels) = &selector.match_labels {
        check_labels(labels, path, error);
    }
    for (index, it) in selector.match_expressions.iter().flatten().enumerate() {
        let path = format!("{path}.matchExpressions[{index}]");
        check_expression(&it.key, &it.operator, it.values.as_deref().unwrap_or_default(), &ON_LABELS, &path, error);
    }
}

pub fn check_labels(labels: &BTreeMap<String, String>, path: &str, error: &mut impl FnMut(String, String)) {
    for (key, value) in labels {
        if let Err(reason) = label_key(key) {
            error(format!("{path}.matchLabels"), reason);
        } else if let Err(reason) = label_value(value) {
            error(format!("{path}.matchLabels[{key}]"), reason);
        }
    }
}

pub fn check_expression(
    key: &str,
    operator: &str,
    values: &[String],
    known: &[&str],
    path: &str,
    error: &mut impl FnMut(String, String),
) {
    if let Err(reason) = label_key(key) {
        error(format!("{path}.key"), reason);
    }
    if !known.contains(&operator) {
        let message = format!("must be one of {}, not {}", known.join(", "), Quoted(operator));
        return error(format!("{path}.operator"), message);
    }
    let (fits, needs) = match operator {
        "In" | "NotIn" => (!values.is_empty(), "needs at least one value"),
        "Gt" | "Lt" => (matches!(values, [only] if only.parse::<i64>().is_ok()), "needs exactly one whole number"),
        _ => (values.is_empty(), "takes no values"),
    };
    if !fits {
        error(format!("{path}.values"), format!("the operator {operator} {needs}"));
    }
    for (index, value) in values.iter().enumerate() {
        if let Err(reason) = label_value(value) {
            error(format!("{path}.values[{index}]"), reason);
        }
    }
}
