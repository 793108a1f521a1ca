//! A run of records, packed in three parts: their head, their bodies and their evidence.
//!
//! Each part is unpacked only when something in it is wanted, and needs those before it: evidence
//! repeats the names and identifiers of its body. Replay never unpacks the third.

mod bodies;
mod evidence;
pub(crate) mod frame;
mod head;
pub(crate) mod spelling;
mod values;

use std::ops::Range;

use bytes::Bytes;

use self::bodies::{BodyDecoder, BodyEncoder};
use self::evidence::{EvidenceDecoder, EvidenceEncoder};
use self::frame::{Cursor, Frame, UNPACKED_BYTES_MAX};
use self::head::Head;
use self::values::{Context, Decoder, Encoder, Words};
use crate::record::{Entry, KeyRange, Record};

const LAYOUT: u8 = 2;

fn has_room(unpacked: &[u8]) -> Option<()> {
    (unpacked.len() <= UNPACKED_BYTES_MAX).then_some(())
}

/// Most parts are short, and copying a fixed length is quicker than finding out how short.
#[inline(always)]
fn append(source: &[u8], part: Range<usize>, out: &mut Vec<u8>) {
    match source[part.start..].first_chunk::<64>().filter(|fixed| part.len() <= fixed.len()) {
        Some(fixed) => {
            let end = out.len() + part.len();
            out.extend_from_slice(fixed);
            out.truncate(end);
        }
        None => out.extend_from_slice(&source[part]),
    }
}

/// The part of a key that its records are likely to repeat.
fn name_in(key: &[u8]) -> &[u8] {
    &key[memchr::memrchr(0, key).map_or(0, |at| at + 1)..]
}

fn enter(context: &mut Context, time: i64, seq: u64) {
    (context.second, context.seq) = ((time / 1_000_000_000) as u64, seq);
}

pub(crate) fn pack(records: &[&Record]) -> Vec<u8> {
    let mut block = vec![LAYOUT];
    head::write(records, &mut block);
    let runs = || records.chunk_by(|a, b| a.entry.key == b.entry.key);
    let (mut out, mut bodies, mut names) = (Encoder::new(records.len()), BodyEncoder::default(), Vec::new());
    // The text is the evidence's dictionary, and must not start as zstd's own dictionaries do.
    out.text.push(LAYOUT);
    for run in runs() {
        names.push(out.learn(name_in(&run[0].entry.key)));
        out.context.origins = [out.word_count() - 1; 2];
        for Record { entry, .. } in run.iter().copied() {
            enter(&mut out.context, entry.time, entry.seq);
            bodies.add(&entry.body, &mut out);
        }
    }
    let (text, mut evidence) = (out.flush(&[], &mut block), EvidenceEncoder::new());
    for (run, name) in runs().zip(names) {
        out.context.origins = [name, out.word_count()];
        for record in run {
            enter(&mut out.context, record.entry.time, record.entry.seq);
            evidence.add(&record.evidence, &mut out);
        }
    }
    out.flush(&text, &mut block);
    block
}

#[derive(Clone)]
enum Part {
    Bodies(BodyDecoder),
    Evidence(EvidenceDecoder),
}

/// Goes through one part, record by record.
#[derive(Clone)]
struct Walker {
    part: Part,
    decoder: Decoder,
    /// The next record, and how many keys have begun.
    position: usize,
    keys: usize,
    /// The word for each key's name.
    names: Vec<u32>,
    /// Bounds the work that forged bytes can ask for.
    steps: usize,
}

impl Walker {
    fn new(part: Part, decoder: Decoder, names: Vec<u32>) -> Self {
        Self { part, decoder, position: 0, keys: 0, names, steps: 0 }
    }

    fn next(&mut self, head: &Head, out: Option<&mut Vec<u8>>) -> Option<()> {
        let Decoder { context, words, .. } = &mut self.decoder;
        if let Some((key, _)) = head.keys.get(self.keys).filter(|(_, records)| records.start == self.position) {
            context.origins = match self.part {
                Part::Bodies(_) => [*self.names.push_mut(words.learn(name_in(key))?); 2],
                Part::Evidence(_) => [self.names[self.keys], words.count()],
            };
            self.keys += 1;
        }
        enter(context, head.times[self.position], head.seqs[self.position]);
        self.position += 1;
        self.steps += match &mut self.part {
            Part::Bodies(bodies) => bodies.next(&mut self.decoder, out)?,
            Part::Evidence(evidence) => evidence.next(&mut self.decoder, out)?,
        };
        (self.steps <= UNPACKED_BYTES_MAX).then_some(())
    }

    fn skip_to(&mut self, head: &Head, position: usize) -> Option<()> {
        (self.position..position).try_for_each(|_| self.next(head, None))
    }

    /// The positions ascend from the walker's own.
    fn read(&mut self, head: &Head, positions: impl ExactSizeIterator<Item = usize>) -> Option<Vec<Bytes>> {
        let (mut bytes, mut ends) = (Vec::new(), Vec::with_capacity(positions.len()));
        bytes.reserve(if matches!(self.part, Part::Bodies(_)) { 1 << 10 } else { 8 << 10 } * positions.len().min(4096));
        for position in positions {
            self.skip_to(head, position)?;
            self.next(head, Some(&mut bytes))?;
            ends.push(bytes.len());
        }
        let (bytes, mut start) = (Bytes::from(bytes), 0);
        Some(ends.into_iter().map(|end| bytes.slice(std::mem::replace(&mut start, end)..end)).collect())
    }
}

/// A part that is read onwards for as long as that is the order in which it is asked, and then whole.
#[derive(Default)]
struct Unpacked {
    walker: Option<Walker>,
    whole: Option<Vec<Bytes>>,
}

impl Unpacked {
    fn read(&mut self, head: &Head, positions: &[usize], open: impl FnOnce() -> Option<Walker>) -> Option<Vec<Bytes>> {
        let is_behind =
            self.walker.as_ref().is_some_and(|walker| positions.first().is_some_and(|it| *it < walker.position));
        if is_behind && self.whole.is_none() {
            let walker = self.walker.insert(open()?);
            self.whole = Some(walker.read(head, 0..head.seqs.len())?);
        } else if self.walker.is_none() {
            self.walker = Some(open()?);
        }
        match &self.whole {
            Some(whole) => Some(positions.iter().map(|position| whole[*position].clone()).collect()),
            None => self.walker.as_mut()?.read(head, positions.iter().copied()),
        }
    }
}

/// Each method returns `None` if the bytes are not a block, after which the block is of no further use.
pub(crate) struct Block {
    head: Head,
    frames: [[Frame; 4]; 2],
    bodies: Unpacked,
    evidence: Unpacked,
}

impl Block {
    pub fn open(bytes: Bytes) -> Option<Self> {
        let mut block = Cursor::new(bytes);
        let head = (block.byte()? == LAYOUT).then(|| Head::read(&mut block))??;
        let mut frame = || Frame::read(&mut block);
        let frames = [[frame()?, frame()?, frame()?, frame()?], [frame()?, frame()?, frame()?, frame()?]];
        Some(Self { head, frames, bodies: Unpacked::default(), evidence: Unpacked::default() })
    }

    /// Adds the entries of a range whose time and number are wanted.
    pub fn entries(
        &mut self,
        range: &KeyRange,
        is_wanted: impl Fn(i64, u64) -> bool,
        into: &mut Vec<Entry>,
    ) -> Option<()> {
        let (Head { times, seqs, .. }, mut keys, mut positions) = (&self.head, Vec::new(), Vec::new());
        for (key, records) in self.head.keys_in(range) {
            positions.extend(records.clone().filter(|at| is_wanted(times[*at], seqs[*at])));
            keys.resize(positions.len(), key);
        }
        if !positions.is_empty() {
            let bodies = self.bodies.read(&self.head, &positions, || open_bodies(&self.frames))?;
            let entry = |((key, at), body): ((&Bytes, usize), Bytes)| Entry {
                key: key.clone(),
                time: times[at],
                seq: seqs[at],
                body,
            };
            into.extend(keys.into_iter().zip(positions).zip(bodies).map(entry));
        }
        Some(())
    }

    /// Keys inside the range, about that many records apart.
    pub fn sample_keys(&self, range: &KeyRange, apart: usize) -> Vec<Bytes> {
        let later = self.head.keys_in(range).skip(1);
        later.filter(|(_, records)| records.start / apart != records.end / apart).map(|(key, _)| key.clone()).collect()
    }

    pub fn position(&self, key: &KeyRange, seq: u64) -> Option<usize> {
        self.head.keys_in(key).flat_map(|(_, records)| records.clone()).find(|at| self.head.seqs[*at] == seq)
    }

    /// The positions ascend.
    pub fn evidence(&mut self, positions: &[usize]) -> Option<Vec<Bytes>> {
        if positions.is_empty() {
            return Some(Vec::new());
        }
        let open = || {
            let mut bodies = self.bodies.walker.clone().or_else(|| open_bodies(&self.frames))?;
            bodies.skip_to(&self.head, self.head.seqs.len())?;
            let Walker { decoder: Decoder { words, text, .. }, names, .. } = bodies;
            let decoder = Decoder::open(&self.frames[1], &text.bytes, words)?;
            Some(Walker::new(Part::Evidence(EvidenceDecoder::default()), decoder, names))
        };
        self.evidence.read(&self.head, positions, open)
    }

    pub fn into_records(mut self) -> Option<Vec<Record>> {
        let mut entries = Vec::new();
        self.entries(&KeyRange::all(), |_, _| true, &mut entries)?;
        let evidence = self.evidence(&Vec::from_iter(0..entries.len()))?;
        Some(entries.into_iter().zip(evidence).map(|(entry, evidence)| Record { entry, evidence }).collect())
    }
}

fn open_bodies(frames: &[[Frame; 4]; 2]) -> Option<Walker> {
    let mut decoder = Decoder::open(&frames[0], &[], Words::default())?;
    decoder.text.byte()?;
    Some(Walker::new(Part::Bodies(BodyDecoder::default()), decoder, Vec::new()))
}
