//! How commands write their results.

use std::io::IsTerminal;

use serde::Serialize;

/// A failure that the user has already been told about.
#[derive(Debug, thiserror::Error)]
#[error("the input cannot be read")]
pub struct Shown;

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
        super::print(&match self.format {
            Format::Text => text(),
            Format::Json => json(data)?,
            Format::Yaml => yaml(data)?,
        })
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
