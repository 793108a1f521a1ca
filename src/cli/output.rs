//! Standard output and standard error. No control character from a cluster gets through either.

use std::borrow::Cow;
use std::io::{self, BufWriter, Stdout, Write};
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::args::{Format, Options};
pub use crate::analysis::words::count;
use crate::api::{Gap, Moment};
use crate::error::{Error, ErrorKind, Result};
use crate::event::kinds;
use crate::time::Time;

pub static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

pub fn stdout() -> BufWriter<Stdout> {
    BufWriter::with_capacity(64 << 10, io::stdout())
}

/// Also the marks that reverse the direction of text, which can disguise a name.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let visible = |it: char| if is_unsafe(it) { it.escape_default().to_string() } else { it.to_string() };
    text.chars().map(visible).collect::<String>().into()
}

pub fn note(text: &str) {
    writeln!(io::stderr(), "{}", plain(text)).ok();
}

pub fn complain(error: &Error) {
    note(&format!("error: {}", error.message));
    error.hint.iter().for_each(|hint| note(&format!("hint: {hint}")));
}

pub fn local(time: Time, format: &str) -> String {
    time.timestamp().to_zoned(ZONE.clone()).strftime(format).to_string()
}

pub fn full(time: Option<Time>) -> String {
    time.map_or("an unknown time".into(), |time| local(time, "%F %T %Z"))
}

pub fn gap(gap: &Gap) -> String {
    let is_named = |kind: &String| gap.reason.contains(&kinds::plural(kind));
    let kinds: Vec<_> = gap.kinds.iter().filter(|kind| !is_named(kind)).map(|kind| kinds::plural(kind)).collect();
    let scope = if (1..=3).contains(&kinds.len()) { format!("in {} ", kinds.join(", ")) } else { String::new() };
    match (full(gap.from), full(gap.to)) {
        (from, to) if from == to => format!("{scope}at {from}: {}", gap.reason),
        (from, to) => format!("{scope}from {from} to {to}: {}", gap.reason),
    }
}

/// With the date only if it is not that of `now`.
pub fn clock(time: Option<Time>, now: Time) -> String {
    time.map(|time| local(time, if local(time, "%F") == local(now, "%F") { "%T" } else { "%F %T" })).unwrap_or_default()
}

/// Joins the pages of an answer into one reply. Protobuf's merge appends lists.
pub async fn joined<R: prost::Message + Default>(
    call: Result<tonic::Response<tonic::Streaming<R>>, tonic::Status>,
    moment: fn(&mut R) -> &mut Option<Moment>,
) -> Result<(R, Standing)> {
    let (mut pages, mut whole, mut standing) = (call?.into_inner(), R::default(), Standing::default());
    while let Some(mut page) = pages.message().await? {
        standing.add(moment(&mut page).take());
        whole.merge(&*page.encode_to_vec()).expect("encoded just now");
    }
    *moment(&mut whole) = Some(standing.0.clone());
    Ok((whole, standing))
}

/// Gathers the moments of an answer's pages into one.
#[derive(Default)]
pub struct Standing(pub Moment);

impl Standing {
    /// Warns of each gap once, whatever the output format.
    pub fn add(&mut self, moment: Option<Moment>) {
        let Moment { time, last_seq, gaps } = moment.unwrap_or_default();
        (self.0.time, self.0.last_seq) = (time, last_seq);
        for new in gaps {
            if !self.0.gaps.contains(&new) {
                note(&format!("warning: the record has a gap {}", gap(&new)));
                self.0.gaps.push(new);
            }
        }
    }

    pub fn time(&self) -> Time {
        self.0.time.unwrap_or_default()
    }

    pub fn announce(&self) {
        note(&format!("As of {}", full(self.0.time)));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Yaml,
}

impl Syntax {
    /// `None` for a table.
    pub fn of(options: &Options) -> Result<Option<Self>> {
        match options.output {
            Some(Format::Json) => Ok(Some(Self::Json)),
            Some(Format::Yaml) => Ok(Some(Self::Yaml)),
            Some(Format::Name) => Err(Error::invalid("-o name works only with `get`")),
            Some(Format::Wide) | None => Ok(None),
        }
    }

    /// Ends in a line break.
    pub fn render(self, value: &impl Serialize) -> Result<String> {
        let failed = |error: String| Error::new(ErrorKind::Internal, error);
        match self {
            Self::Json => serde_json::to_string_pretty(value)
                .map(|json| escape_in_strings(json) + "\n")
                .map_err(|error| failed(error.to_string())),
            Self::Yaml => {
                serde_saphyr::to_string(value).map(escape_in_strings).map_err(|error| failed(error.to_string()))
            }
        }
    }

    pub fn print(self, value: &impl Serialize) -> Result<()> {
        Ok(io::stdout().write_all(self.render(value)?.as_bytes())?)
    }
}

pub fn json_line(value: &impl Serialize) -> Result<String> {
    let line = serde_json::to_string(value).map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?;
    Ok(escape_in_strings(line) + "\n")
}

/// JSON allows DEL and the C1 controls unescaped, and they can occur only inside its strings.
pub fn escape_in_strings(text: String) -> String {
    if memchr::memchr2(0x7f, 0xc2, text.as_bytes()).is_none() {
        return text;
    }
    let escape =
        |it: char| if it.is_control() && it != '\n' { format!("\\u{:04x}", it as u32) } else { it.to_string() };
    text.chars().map(escape).collect()
}

/// A reply whose one list is written as its pages arrive.
pub struct Document {
    syntax: Syntax,
    list: &'static str,
    is_empty: bool,
    out: BufWriter<Stdout>,
}

impl Document {
    pub fn new(syntax: Syntax, list: &'static str) -> Self {
        Self { syntax, list, is_empty: true, out: stdout() }
    }

    pub fn extend(&mut self, items: &[impl Serialize]) -> Result<()> {
        for item in items {
            let (list, is_first) = (self.list, std::mem::take(&mut self.is_empty));
            match self.syntax {
                Syntax::Json if is_first => write!(self.out, "{{\n  \"{list}\": [")?,
                Syntax::Json => write!(self.out, ",")?,
                Syntax::Yaml if is_first => writeln!(self.out, "{list}:")?,
                Syntax::Yaml => {}
            }
            match self.syntax {
                Syntax::Json => {
                    self.syntax.render(item)?.lines().try_for_each(|line| write!(self.out, "\n    {line}"))?
                }
                Syntax::Yaml => write!(self.out, "{}", self.syntax.render(&[item])?)?,
            }
        }
        Ok(())
    }

    pub fn finish(mut self, standing: &Standing) -> Result<()> {
        let (list, rest) =
            (self.list, self.syntax.render(&std::collections::BTreeMap::from([("moment", &standing.0)]))?);
        match (self.syntax, self.is_empty) {
            (Syntax::Json, true) => write!(self.out, "{{\n  \"{list}\": [],{}", &rest[1..]),
            (Syntax::Json, false) => write!(self.out, "\n  ],{}", &rest[1..]),
            (Syntax::Yaml, true) => write!(self.out, "{list}: []\n{rest}"),
            (Syntax::Yaml, false) => write!(self.out, "{rest}"),
        }?;
        Ok(self.out.flush()?)
    }
}
