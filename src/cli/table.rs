//! Columns three spaces apart, as kubectl prints them.

use std::io::Write;

use unicode_width::UnicodeWidthStr;

use super::args::Options;
use super::output::{plain, stdout};
use crate::error::Result;
use crate::json::is_printable_ascii;

#[derive(Default)]
pub struct Table {
    /// Every cell's text, each with its length and its width, and how many cells each row has.
    text: String,
    cells: Vec<(usize, usize)>,
    rows: Vec<usize>,
    heading_rows: usize,
    /// These only grow, so that a table printed in parts stays mostly aligned.
    widths: Vec<usize>,
    has_namespaces: bool,
}

impl Table {
    pub fn new(options: &Options, headings: &[&str]) -> Self {
        let mut table = Self::default();
        if !options.no_headers {
            table.push(headings);
        }
        Self { heading_rows: table.rows.len(), ..table }
    }

    /// With a first column for the namespace, if all were asked for.
    pub fn namespaced(options: &Options, headings: &[&str]) -> Self {
        let first = options.all_namespaces.then_some("NAMESPACE");
        let headings: Vec<_> = first.into_iter().chain(headings.iter().copied()).collect();
        Self { has_namespaces: first.is_some(), ..Self::new(options, &headings) }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) {
        self.push_in("", cells);
    }

    pub fn push_in(&mut self, namespace: &str, cells: impl IntoIterator<Item: AsRef<str>>) {
        let first = self.cells.len();
        if self.has_namespaces {
            self.add_cell(namespace, 0);
        }
        cells.into_iter().for_each(|cell| self.add_cell(cell.as_ref(), self.cells.len() - first));
        self.rows.push(self.cells.len() - first);
    }

    fn add_cell(&mut self, cell: &str, column: usize) {
        let is_simple = is_printable_ascii(cell.as_bytes());
        let cell = if is_simple { cell.into() } else { plain(cell) };
        let width = if is_simple { cell.len() } else { cell.width() };
        self.text.push_str(&cell);
        self.cells.push((cell.len(), width));
        self.widths.resize(self.widths.len().max(column + 1), 0);
        self.widths[column] = self.widths[column].max(width);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == self.heading_rows
    }

    /// Prints the rows added since it was last printed, if there are any.
    pub fn print(&mut self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (mut out, mut line, mut text, mut cells) =
            (stdout(), Vec::new(), self.text.as_bytes(), self.cells.drain(..));
        for count in self.rows.drain(..) {
            for ((len, width), column_width) in cells.by_ref().take(count).zip(&self.widths) {
                line.extend_from_slice(text.split_off(..len).unwrap_or_default());
                line.resize(line.len() + column_width - width + 3, b' ');
            }
            line.truncate(line.trim_ascii_end().len());
            line.push(b'\n');
            out.write_all(&line)?;
            line.clear();
        }
        self.text.clear();
        self.heading_rows = 0;
        Ok(out.flush()?)
    }
}

pub fn say(line: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", plain(line))?)
}

/// A paragraph, wrapped for an ordinary terminal.
pub fn say_wrapped(indent: &str, text: &str) -> Result<()> {
    let mut line = String::from(indent);
    for word in text.split(' ') {
        if line.len() > indent.len() && line.width() + word.width() > 110 {
            say(std::mem::replace(&mut line, " ".repeat(indent.len())).trim_end())?;
        }
        line += &format!("{word} ");
    }
    say(line.trim_end())
}
