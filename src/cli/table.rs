//! Columns three spaces apart, as kubectl prints them.

use std::io::Write;

use unicode_width::UnicodeWidthStr;

use super::args::Options;
use super::output::{plain, stdout};
use crate::error::Result;

pub struct Table {
    rows: Vec<Vec<String>>,
    heading_rows: usize,
    /// These only grow, so that a table printed in parts stays mostly aligned.
    widths: Vec<usize>,
    has_namespaces: bool,
}

impl Table {
    pub fn new(options: &Options, headings: &[&str]) -> Self {
        let rows: Vec<_> =
            (!options.no_headers).then(|| headings.iter().map(|&it| it.into()).collect()).into_iter().collect();
        Self { heading_rows: rows.len(), rows, widths: Vec::new(), has_namespaces: false }
    }

    /// With a first column for the namespace, if all were asked for.
    pub fn namespaced(options: &Options, headings: &[&str]) -> Self {
        let first = options.all_namespaces.then_some("NAMESPACE");
        let headings: Vec<_> = first.into_iter().chain(headings.iter().copied()).collect();
        Self { has_namespaces: first.is_some(), ..Self::new(options, &headings) }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| plain(&cell).into_owned()).collect());
    }

    pub fn push_in(&mut self, namespace: &str, cells: impl IntoIterator<Item = String>) {
        self.push(self.has_namespaces.then(|| namespace.to_owned()).into_iter().chain(cells));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == self.heading_rows
    }

    /// Prints the rows added since it was last printed, if there are any.
    pub fn print(&mut self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        for row in &self.rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            self.widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        let (mut out, mut line) = (stdout(), String::new());
        for row in self.rows.drain(..) {
            line.clear();
            for (cell, width) in row.iter().zip(&self.widths).take(row.len().saturating_sub(1)) {
                line.push_str(cell);
                line.extend(std::iter::repeat_n(' ', width - cell.width() + 3));
            }
            line.extend(row.last().map(String::as_str));
            writeln!(out, "{}", line.trim_end())?;
        }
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
