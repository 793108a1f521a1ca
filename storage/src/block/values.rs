//! Codes a record's values, each against what its slot held before.
//!
//! Nearly every value repeats its slot's last, and a run of such hits is written as its length. A miss
//! is an operation that says where to find the value. The operations repeat from one object to the
//! next, so they go in a stream of their own, apart from the numbers, text and random bytes.

use std::ops::Range;

use foldhash::HashMap;

use super::frame::{Cursor, Frame, UNPACKED_BYTES_MAX, after_step, common_prefix, put, step};
use super::spelling;

/// An operation's high bits. For a number or a stamp, the low ones name a base and say whether a step follows.
const NUMBER: u8 = 0x00;
const STAMP: u8 = 0x10;
const STEPPED: u8 = 0x08;
/// A known word, by its distance from one of the two origins, or by its own number.
const NEAR: u8 = 0x20;
const FAR: u8 = 0x30;
/// A new word: the start of another, then text, then hexadecimal digits. The low bits name the other.
const SPELLED: u8 = 0x40;
const UUID: u8 = 0x50;
/// Not a value: the caller's own choice differs from what it predicted.
const CHOICE: u8 = 0x60;

const NEAR_WORDS: u32 = 48;
const PREFIX_MIN: usize = 4;
const RECENT_NUMBERS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value<Word> {
    Word(Word),
    Number(u64),
    /// Seconds since the epoch, to be written in RFC 3339 form.
    Stamp(u64),
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub value: Value<u32>,
    /// Of the record that last changed it. A counter tends to rise as fast as the log grows.
    seq: u64,
}

impl Slot {
    pub const EMPTY: Self = Self { value: Value::Word(0), seq: 0 };
}

/// What both sides know about the record at hand.
#[derive(Clone, Default)]
pub(super) struct Context {
    pub second: u64,
    pub seq: u64,
    /// The word that ends the record's key, and the first word that was new in this stream since that key began.
    pub origins: [u32; 2],
    recent: [u64; RECENT_NUMBERS],
}

impl Context {
    #[inline]
    fn bases(&self, slot: &Slot) -> [u64; RECENT_NUMBERS + 3] {
        let last = if let Value::Number(last) | Value::Stamp(last) = slot.value { last } else { 0 };
        let [a, b, c, d] = self.recent;
        [self.second, last.wrapping_add(self.seq).wrapping_sub(slot.seq), a, b, c, d, last]
    }

    #[inline]
    fn settle(&mut self, slot: &mut Slot, value: Value<u32>) {
        if let Value::Number(number) | Value::Stamp(number) = value {
            let [a, b, c, d] = self.recent;
            let (has_a, has_b, has_c) = (a == number, b == number, c == number);
            self.recent = [
                number,
                if has_a { b } else { a },
                if has_a | has_b { c } else { b },
                if has_a | has_b | has_c { d } else { c },
            ];
        }
        *slot = Slot { value, seq: self.seq };
    }

    /// The words that a new one may start like. Word 0 is empty.
    fn models(&self, slot: &Slot, words: usize) -> [u32; 4] {
        [0, self.origins[0], if let Value::Word(last) = slot.value { last } else { 0 }, words as u32 - 1]
    }
}

pub(super) struct Encoder<'a> {
    pub context: Context,
    words: Vec<&'a [u8]>,
    numbers_of_words: HashMap<&'a [u8], u32>,
    hits: u64,
    operations: Vec<u8>,
    steps: Vec<u8>,
    pub text: Vec<u8>,
    random: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub fn new(records: usize) -> Self {
        let mut numbers_of_words = HashMap::with_capacity_and_hasher(2 * records, Default::default());
        numbers_of_words.insert(&[][..], 0);
        let [operations, steps, text, random] = [32, 8, 64, 16].map(|bytes| Vec::with_capacity(bytes * records));
        Self {
            context: Context::default(),
            words: vec![&[]],
            numbers_of_words,
            hits: 0,
            operations,
            steps,
            text,
            random,
        }
    }

    pub fn word_count(&self) -> u32 {
        self.words.len() as u32
    }

    /// For a word that the decoder gets elsewhere.
    pub fn learn(&mut self, word: &'a [u8]) -> u32 {
        self.words.push(word);
        self.numbers_of_words.insert(word, self.word_count() - 1);
        self.word_count() - 1
    }

    #[inline]
    pub fn hit(&mut self, count: u64) {
        self.hits += count;
    }

    #[inline]
    fn miss(&mut self, operation: u8) {
        put(std::mem::take(&mut self.hits), &mut self.operations);
        self.operations.push(operation);
    }

    pub fn choose(&mut self, choice: u64) {
        self.miss(CHOICE);
        put(choice, &mut self.operations);
    }

    /// Follows a choice.
    pub fn literal(&mut self, bytes: &[u8]) {
        put(bytes.len() as u64, &mut self.operations);
        self.text.extend_from_slice(bytes);
    }

    #[inline]
    pub fn value(&mut self, slot: &mut Slot, value: Value<&'a [u8]>) {
        let value = match (value, slot.value) {
            (Value::Word(word), Value::Word(last)) if self.words[last as usize] == word => return self.hit(1),
            (Value::Number(new), Value::Number(last)) | (Value::Stamp(new), Value::Stamp(last)) if new == last => {
                return self.hit(1);
            }
            (Value::Word(word), _) => Value::Word(self.word(slot, word)),
            (Value::Number(number), _) => Value::Number(self.number(NUMBER, slot, number)),
            (Value::Stamp(seconds), _) => Value::Stamp(self.number(STAMP, slot, seconds)),
        };
        self.context.settle(slot, value);
    }

    fn number(&mut self, operation: u8, slot: &Slot, number: u64) -> u64 {
        let steps = self.context.bases(slot).map(|base| step(base, number));
        let (step, base) = steps.into_iter().zip(0..).min_by_key(|(step, _)| *step).expect("there are bases");
        self.miss(operation | base | if step > 0 { STEPPED } else { 0 });
        if step > 0 {
            put(step, &mut self.steps);
        }
        number
    }

    fn word(&mut self, slot: &Slot, word: &'a [u8]) -> u32 {
        let new = self.word_count();
        let number = *self.numbers_of_words.entry(word).or_insert(new);
        if number == new {
            self.spell(slot, word);
            self.words.push(word);
            return number;
        }
        let distances = self.context.origins.map(|origin| number.wrapping_sub(origin));
        let near = distances.into_iter().zip([NEAR, NEAR + 1]).rfind(|(distance, _)| *distance < NEAR_WORDS);
        let (argument, operation) = near.unwrap_or((number, FAR));
        self.miss(operation);
        put(argument.into(), &mut self.operations);
        number
    }

    fn spell(&mut self, slot: &Slot, word: &[u8]) {
        if let Some(uuid) = spelling::read_uuid(word) {
            self.miss(UUID);
            return self.random.extend(uuid);
        }
        let digits = spelling::trailing_digits(word);
        let (start, digits) = word.split_at(word.len() - digits);
        let models =
            self.context.models(slot, self.words.len()).map(|it| common_prefix(self.words[it as usize], start));
        let longest = models.into_iter().zip(0..4).rev().max_by_key(|(len, _)| *len);
        let (prefix, model) = longest.filter(|(len, _)| *len >= PREFIX_MIN).unwrap_or((0, 0));
        self.miss(SPELLED | model);
        // Counted from the model's end, which is the same for names of any length.
        let unused = self.words[self.context.models(slot, self.words.len())[model as usize] as usize].len() - prefix;
        for number in [unused, start.len() - prefix, digits.len() / 2] {
            put(number as u64, &mut self.operations);
        }
        self.text.extend_from_slice(&start[prefix..]);
        spelling::read_digits(digits, &mut self.random);
    }

    /// Writes the streams so far, and returns the text. The words stay known.
    pub fn flush(&mut self, dictionary: &[u8], out: &mut Vec<u8>) -> Vec<u8> {
        put(std::mem::take(&mut self.hits), &mut self.operations);
        Frame::write(&self.operations, Some(&[]), out);
        Frame::write(&self.steps, Some(&[]), out);
        Frame::write(&self.text, Some(dictionary), out);
        Frame::write(&self.random, None, out);
        [&mut self.operations, &mut self.steps, &mut self.random].into_iter().for_each(Vec::clear);
        self.context = Context::default();
        std::mem::take(&mut self.text)
    }
}

#[derive(Clone)]
pub(super) struct Words {
    bytes: Vec<u8>,
    /// Where each begins, and where the last ends.
    starts: Vec<u32>,
}

impl Default for Words {
    fn default() -> Self {
        Self { bytes: Vec::new(), starts: vec![0, 0] }
    }
}

impl Words {
    pub fn count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    #[inline(always)]
    pub fn write(&self, number: u32, out: &mut Vec<u8>) {
        super::append(&self.bytes, self.range(number), out);
    }

    #[inline]
    pub fn range(&self, number: u32) -> Range<usize> {
        self.starts[number as usize] as usize..self.starts[number as usize + 1] as usize
    }

    pub fn learn(&mut self, word: &[u8]) -> Option<u32> {
        self.bytes.extend_from_slice(word);
        self.close()
    }

    fn close(&mut self) -> Option<u32> {
        self.starts.push(Some(self.bytes.len()).filter(|len| *len <= UNPACKED_BYTES_MAX)? as u32);
        Some(self.count() - 1)
    }
}

/// Each method returns `None` where the streams are not what an encoder wrote.
#[derive(Clone)]
pub(super) struct Decoder {
    pub context: Context,
    pub words: Words,
    /// How many predictions hold before the next operation.
    hits: u64,
    operations: Cursor,
    steps: Cursor,
    pub text: Cursor,
    random: Cursor,
}

impl Decoder {
    pub fn open([operations, steps, text, random]: &[Frame; 4], dictionary: &[u8], mut words: Words) -> Option<Self> {
        let (mut operations, text, random) = (operations.open(&[])?, text.open(dictionary)?, random.open(&[])?);
        words.bytes.reserve(2 * (text.bytes.len() + random.bytes.len()));
        let hits = operations.number()?;
        Some(Self { context: Context::default(), words, hits, operations, steps: steps.open(&[])?, text, random })
    }

    /// Passes over that many predictions, if all of them hold.
    #[inline]
    pub fn hit(&mut self, count: u64) -> bool {
        self.hits.checked_sub(count).map(|left| self.hits = left).is_some()
    }

    pub fn hits_left(&self) -> usize {
        self.hits as usize
    }

    /// Passes over the predictions that hold, up to a limit, and returns how many those are.
    #[inline]
    pub fn hits(&mut self, limit: usize) -> usize {
        let count = self.hits.min(limit as u64);
        self.hits -= count;
        count as usize
    }

    /// For when a prediction of the caller's does not hold. Choice 0 is followed by a literal, as a range of the text.
    pub fn choice(&mut self) -> Option<(usize, Range<usize>)> {
        (self.operations.byte()? == CHOICE).then_some(())?;
        let choice = self.operations.size()?;
        let literal = if choice == 0 { self.text.range(self.operations.number()?)? } else { 0..0 };
        self.hits = self.operations.number()?;
        Some((choice, literal))
    }

    #[inline]
    pub fn value(&mut self, slot: &mut Slot) -> Option<()> {
        if self.hit(1) { Some(()) } else { self.miss(slot) }
    }

    fn miss(&mut self, slot: &mut Slot) -> Option<()> {
        let operation = self.operations.byte()?;
        let low = usize::from(operation & 7);
        let value = match operation & 0xf0 {
            kind @ (NUMBER | STAMP) => {
                let step = if operation & STEPPED == 0 { 0 } else { self.steps.number()? };
                let number = after_step(*self.context.bases(slot).get(low)?, step);
                if kind == NUMBER { Value::Number(number) } else { Value::Stamp(number) }
            }
            kind @ (NEAR | FAR) => {
                let origin = if kind == NEAR { *self.context.origins.get(low)? } else { 0 };
                let number = origin.checked_add(self.operations.number()?.try_into().ok()?);
                Value::Word(number.filter(|number| *number < self.words.count())?)
            }
            SPELLED => {
                let model = self.words.range(*self.context.models(slot, self.words.count() as usize).get(low)?);
                let prefix = model.len().checked_sub(self.operations.size()?)?;
                self.words.bytes.extend_from_within(model.start..model.start + prefix);
                self.words.bytes.extend_from_slice(self.text.take(self.operations.number()?)?);
                spelling::write_digits(self.random.take(self.operations.number()?)?, &mut self.words.bytes);
                Value::Word(self.words.close()?)
            }
            UUID => Value::Word(self.words.learn(&spelling::write_uuid(self.random.take(16)?.try_into().ok()?))?),
            _ => return None,
        };
        self.context.settle(slot, value);
        self.hits = self.operations.number()?;
        Some(())
    }
}
