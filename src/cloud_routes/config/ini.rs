//! The syntax of `cloud.conf`, which is git's: INI with quoted values. General INI crates read its quotes and
//! comments differently, and so would change passwords.

use std::{collections::BTreeMap, iter::Peekable, str::Chars};

/// Values by `section.name` in lower case. The last of a name wins.
pub type Values = BTreeMap<String, String>;

/// It never quotes the file, any part of which may be a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

pub fn parse(text: &str) -> Result<Values, SyntaxError> {
    let mut values = Values::new();
    let mut section = None;
    let mut lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    while let Some((text, line)) = lines.next() {
        let fail = |problem| SyntaxError { line, problem };
        let text = text.trim_start();
        if is_blank(text) {
            continue;
        }
        if let Some(header) = text.strip_prefix('[') {
            let (name, _) = header.split_once(']').ok_or(fail("a section's name lacks its closing ]"))?;
            section = Some(name.trim().to_lowercase());
            continue;
        }
        let end = text.find(|c: char| !c.is_alphanumeric() && c != '-' && c != '_').unwrap_or(text.len());
        let (name, rest) = text.split_at(end);
        let value = match rest.trim_start().strip_prefix('=') {
            Some(rest) if !name.is_empty() => value(rest, lines.by_ref().map(|(text, _)| text)).map_err(fail)?,
            None if is_blank(rest.trim_start()) => "true".into(),
            _ => return Err(fail("expected name = value")),
        };
        let section = section.as_ref().ok_or(fail("a setting must follow a section, such as [Global]"))?;
        values.insert(format!("{section}.{}", name.to_lowercase().replace('_', "-")), value);
    }
    Ok(values)
}

fn is_blank(text: &str) -> bool {
    text.is_empty() || text.starts_with(['#', ';'])
}

/// Reads a value that begins with `first`, and goes on in `more` while its lines end in a backslash.
fn value<'a>(first: &'a str, mut more: impl Iterator<Item = &'a str>) -> Result<String, &'static str> {
    let mut rest = first.trim_start().chars().peekable();
    // `kept` is the length without the spaces that trail outside quotes.
    let (mut value, mut kept, mut quoted) = (String::new(), 0, false);
    while let Some(c) = rest.next() {
        match c {
            '#' | ';' if !quoted => break,
            '"' => quoted = !quoted,
            '\\' if rest.peek().is_none() => {
                rest = more.next().unwrap_or_default().chars().peekable();
                continue;
            }
            '\\' => value.push(escaped(&mut rest)),
            _ => value.push(c),
        }
        if quoted || !c.is_whitespace() {
            kept = value.len();
        }
    }
    value.truncate(kept);
    if quoted { Err("a quote is not closed; inside a value, write \\\" for one") } else { Ok(value) }
}

/// A backslash that starts no known escape stands for itself.
fn escaped(rest: &mut Peekable<Chars>) -> char {
    match rest.next_if(|c| "\\\"nt".contains(*c)) {
        Some('n') => '\n',
        Some('t') => '\t',
        other => other.unwrap_or('\\'),
    }
}
