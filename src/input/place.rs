//! Places in files, and messages about them.

use std::{fmt, ops::Range, sync::Arc};

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};

use crate::api::Severity;

/// Of a longer line, as JSON often has, only this many bytes around the place are shown.
const SHOWN: usize = 240;

/// The text of one file.
#[derive(Debug)]
pub(super) struct Source {
    pub name: String,
    pub text: String,
    /// Where each line after the first starts.
    pub breaks: Vec<usize>,
}

/// A stretch of a file.
#[derive(Clone, Debug)]
pub struct Place {
    pub(super) source: Arc<Source>,
    pub(super) span: Range<usize>,
}

impl Place {
    pub fn file(&self) -> &str {
        &self.source.name
    }

    pub fn line(&self) -> usize {
        self.source.breaks.partition_point(|start| *start <= self.span.start) + 1
    }

    /// The message above the line that it is about, as a compiler shows it.
    pub fn render(&self, severity: Severity, message: &str, colour: bool) -> String {
        let (Source { name, text, breaks }, line) = (&*self.source, self.line());
        let start = line.checked_sub(2).map_or(0, |index| breaks[index]);
        let whole = &text[start..breaks.get(line - 1).copied().unwrap_or(text.len())];
        let column = self.span.start - start;
        let skipped = whole.floor_char_boundary(if column < SHOWN { 0 } else { column - SHOWN / 2 });
        let shown = whole[skipped..whole.floor_char_boundary(column + SHOWN)].trim_end();
        let within = |offset: usize| shown.floor_char_boundary(offset.saturating_sub(start + skipped));
        let mark = AnnotationKind::Primary.span(within(self.span.start)..within(self.span.end));
        let title = if severity == Severity::Error { Level::ERROR } else { Level::WARNING }.primary_title(message);
        let snippet = Snippet::source(shown).line_start(line).annotation(mark);
        let group = if skipped == 0 {
            title.element(snippet.path(name))
        } else {
            title.element(Origin::path(name).line(line).char_column(column + 1)).element(snippet)
        };
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group]) + "\n"
    }
}

/// Why some input cannot be read.
#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    pub place: Option<Place>,
}

impl Refusal {
    pub(super) fn of_file(name: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self { message: format!("{name}: {reason}"), place: None }
    }

    pub fn render(&self, colour: bool) -> String {
        let plain = || format!("error: {}\n", self.message);
        self.place.as_ref().map_or_else(plain, |place| place.render(Severity::Error, &self.message, colour))
    }
}
