//! How commands write their results.

use std::{
    fmt,
    io::{IsTerminal, Write},
};

use anyhow::Context;
use serde::Serialize;

/// A failure that the user has already been told about.
#[derive(Debug, thiserror::Error)]
#[error("the input cannot be read")]
pub struct AlreadyPrinted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(long = "output", short = 'o', value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    pub format: Format,
}

impl Output {
    /// Prints `data` for a program, or `text` for a person.
    pub fn print(&self, data: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        print(&match self.format {
            Format::Text => text(),
            Format::Json => json(data)?,
            Format::Yaml => yaml(data)?,
        })
    }
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(()),
    }
}

pub fn json(data: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(data)? + "\n")
}

pub fn yaml(data: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string(data)?)
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    stream.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

/// A count with its noun, such as "1 error" or "2 errors".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of a list, and how many more there are.
pub fn some_of(items: &[impl fmt::Display]) -> String {
    const SHOWN: usize = 10;
    let shown = items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}

/// Lines of cells, in columns.
pub fn table(lines: &[Vec<String>]) -> String {
    let width =
        |column| lines.iter().filter_map(|line| line.get(column)).map(|cell: &String| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let padded = |line: &Vec<String>| {
        let cells: Vec<String> = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("   ").trim_end().to_owned() + "\n"
    };
    lines.iter().map(padded).collect()
}

/// Something that is wrong with a cluster.
#[derive(Serialize)]
pub struct Problem {
    what: String,
    fix: String,
}

impl Problem {
    pub fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { what: what.into(), fix: fix.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "problem: {}\n    fix: {}", self.what, self.fix)
    }
}
