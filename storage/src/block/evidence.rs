//! Codes evidence as a walk through places. A place is a run of fixed text, and the word after it.
//!
//! ```text
//! {"kind":"Pod","metadata":{"name":"web-0","resourceVersion":"4711"}}
//! [            place 1             ]^word[      place 2      ]^word[3]
//! ```
//!
//! Words are what looks likely to vary. Each place predicts the next place, and its own word.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::frame::common_prefix;
use super::spelling;
use super::values::{Decoder, Encoder, Slot, Value};

const WORD_BYTES_MIN: usize = 4;
/// Keeps the time linear for a text that repeats itself.
const COMPARED_BYTES_MAX: usize = 1024;
/// What a byte can be: inside a word, at its start, and a sign that the word varies.
const INSIDE: u8 = 1;
const START: u8 = 2;
const SIGN: u8 = 4;
const CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'0'..=b'9' => INSIDE | START | SIGN,
            b'a'..=b'z' | b'A'..=b'Z' => INSIDE | START,
            b'-' => INSIDE | SIGN,
            b'.' | b':' => INSIDE,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

#[inline]
fn is(class: u8, byte: Option<&u8>) -> bool {
    byte.is_some_and(|byte| CLASSES[usize::from(*byte)] & class != 0)
}

fn word_len(text: &[u8]) -> usize {
    text.iter().take_while(|byte| is(INSIDE, Some(byte))).count()
}

/// Where the first word that varies begins, or else the text's length.
fn run_len(text: &[u8]) -> usize {
    let mut from = 0;
    while let Some(sign) = text[from..].iter().position(|byte| is(SIGN, Some(byte))).map(|at| from + at) {
        let start = sign - text[from..sign].iter().rev().take_while(|byte| is(INSIDE, Some(byte))).count();
        from = sign + word_len(&text[sign..]);
        let start = (start..from).find(|at| is(START, text.get(*at))).unwrap_or(from);
        if from - start >= WORD_BYTES_MIN {
            return start;
        }
    }
    text.len()
}

struct Place<'a> {
    /// The text in which it last stood, from there to the end, and how much of that was its run and its word.
    seen: &'a [u8],
    len: usize,
    run_len: usize,
    is_last: bool,
    /// The last two places that followed it. Place 0 stands before each text, and follows none.
    next: [usize; 2],
    slot: Slot,
    run_hash: u64,
}

impl Place<'_> {
    #[inline]
    fn begins(&self, text: &[u8]) -> bool {
        let rest = text.strip_prefix(&self.seen[..self.run_len]);
        rest.is_some_and(|rest| if self.is_last { rest.is_empty() } else { is(START, rest.first()) })
    }
}

pub(super) struct EvidenceEncoder<'a> {
    places: Vec<Place<'a>>,
    /// By a hash of the run, the run before it, and the text's first place, which tells kinds of text apart.
    numbers: HashMap<u64, usize>,
}

impl<'a> EvidenceEncoder<'a> {
    pub fn new() -> Self {
        let start =
            Place { seen: &[], len: 0, run_len: 0, is_last: true, next: [0; 2], slot: Slot::EMPTY, run_hash: 0 };
        Self { places: vec![start], numbers: HashMap::default() }
    }

    pub fn add(&mut self, mut text: &'a [u8], out: &mut Encoder<'a>) {
        let (mut at, mut first) = (0, 0);
        loop {
            let before = text.len();
            at = if at == 0 { at } else { self.pass_unchanged(at, &mut text, out) };
            if text.len() < before {
                continue;
            }
            at = self.go_on(at, first, text, out);
            first = if first == 0 { at } else { first };
            let place = &mut self.places[at];
            if place.is_last {
                return;
            }
            (place.seen, place.len) = (text, place.run_len + word_len(&text[place.run_len..]));
            let word = &text[place.run_len..place.len];
            let number =
                spelling::read_stamp(word).map(Value::Stamp).or_else(|| spelling::read_number(word).map(Value::Number));
            out.value(&mut place.slot, number.unwrap_or(Value::Word(word)));
            text = &text[place.len..];
        }
    }

    /// Follows the predictions for as long as the text is what they last stood in. Returns the place that it got to.
    #[inline]
    fn pass_unchanged(&mut self, mut at: usize, text: &mut &'a [u8], out: &mut Encoder) -> usize {
        let mut model = self.places[self.places[at].next[0]].seen;
        let mut same = common_prefix(&text[..text.len().min(COMPARED_BYTES_MAX)], model);
        loop {
            let next = self.places[at].next[0];
            let place = &mut self.places[next];
            // The byte after a word must be the same too, or the word may go on.
            if place.is_last || place.len >= same || place.seen.as_ptr() != model.as_ptr() {
                return at;
            }
            out.hit(2);
            place.seen = text;
            (at, same, model, *text) = (next, same - place.len, &model[place.len..], &text[place.len..]);
        }
    }

    /// Finds the place that the text begins with, and says so.
    fn go_on(&mut self, from: usize, first: usize, text: &'a [u8], out: &mut Encoder) -> usize {
        let [predicted, other] = self.places[from].next;
        let begins = |number: &usize| *number > 0 && self.places[*number].begins(text);
        if begins(&predicted) {
            out.hit(1);
            return predicted;
        }
        let known = Some(other).filter(begins).ok_or(()).or_else(|()| {
            let run = &text[..run_len(text)];
            let run_hash = FixedState::default().hash_one(run);
            let identity = FixedState::default().hash_one((run_hash, self.places[from].run_hash, first));
            self.numbers.get(&identity).copied().filter(begins).ok_or((run, run_hash, identity))
        });
        out.choose(known.unwrap_or(0) as u64);
        let number = known.unwrap_or_else(|(run, run_hash, identity)| {
            let is_last = run.len() == text.len();
            out.literal(run);
            out.text.push(is_last.into());
            self.places.push(Place {
                seen: run,
                len: run.len(),
                run_len: run.len(),
                is_last,
                next: [0; 2],
                slot: Slot::EMPTY,
                run_hash,
            });
            self.numbers.insert(identity, self.places.len() - 1);
            self.places.len() - 1
        });
        self.places[from].next = [number, predicted];
        number
    }
}

#[derive(Clone)]
struct Visited {
    /// In the decoder's text.
    run: Range<u32>,
    is_last: bool,
    next: u32,
    slot: Slot,
}

#[derive(Clone)]
pub(super) struct EvidenceDecoder(Vec<Visited>);

impl Default for EvidenceDecoder {
    fn default() -> Self {
        Self(vec![Visited { run: 0..0, is_last: true, next: 0, slot: Slot::EMPTY }])
    }
}

impl EvidenceDecoder {
    /// Moves on by one text, and writes it if there is somewhere to. Returns how many places it has.
    #[inline]
    pub fn next(&mut self, from: &mut Decoder, mut out: Option<&mut Vec<u8>>) -> Option<usize> {
        let mut at = 0;
        let mut visited = 0;
        while visited < crate::RECORD_BYTES_MAX {
            if out.is_none() {
                let (reached, passed) = self.pass_unchanged(at, from.hits_left().min(crate::RECORD_BYTES_MAX) / 2);
                from.hits(2 * passed);
                (at, visited) = (reached, visited + passed);
            }
            visited += 1;
            if !from.hit(1) {
                self.0[at].next = self.choose(from)?;
            }
            at = self.0[at].next as usize;
            let Visited { run, is_last, slot, .. } = &mut self.0[at];
            if !*is_last {
                from.value(slot)?;
            }
            if let Some(out) = &mut out {
                super::append(&from.text.bytes, run.start as usize..run.end as usize, out);
                match slot.value {
                    Value::Word(word) => from.words.write(word, out),
                    Value::Number(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
                    Value::Stamp(seconds) => out.extend_from_slice(&spelling::write_stamp(seconds)?),
                }
                super::has_room(out)?;
            }
            if *is_last {
                return Some(visited);
            }
        }
        None
    }

    /// Follows up to `limit` predictions, short of the text's end. Returns where it got, and how far that is.
    #[inline]
    fn pass_unchanged(&self, start: usize, limit: usize) -> (usize, usize) {
        let (mut at, mut next, mut passed) = (start, self.0[start].next as usize, 0);
        while passed < limit && !self.0[next].is_last {
            (at, next, passed) = (next, self.0[next].next as usize, passed + 1);
        }
        (at, passed)
    }

    fn choose(&mut self, from: &mut Decoder) -> Option<u32> {
        let (known, run) = from.choice()?;
        if known > 0 {
            return (known < self.0.len()).then_some(known as u32);
        }
        let is_last = from.text.byte()? == 1;
        self.0.push(Visited { run: run.start as u32..run.end as u32, is_last, next: 0, slot: Slot::EMPTY });
        Some(self.0.len() as u32 - 1)
    }
}
