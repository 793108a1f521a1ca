//! Codes bodies as protobuf messages: the list of a body's tags is its shape, and each field is a value.
//!
//! Any other bytes pass through as they are, from where they stop being fields.

use std::ops::Range;

use foldhash::HashMap;

use super::frame::{get, put_tagged};
use super::values::{Decoder, Encoder, Slot, Value};

/// In a shape, in place of a tag. The rest of the body follows as a literal.
const OPAQUE: u8 = 0;
const VARINT: u8 = 0;
const SIZED: u8 = 2;

/// The slot of each field of each shape. A tag that comes once in its shape has the same slot in all of them.
#[derive(Clone)]
struct Shapes {
    fields: Vec<(u8, u32)>,
    shapes: Vec<Range<usize>>,
    slots: Vec<Slot>,
}

impl Default for Shapes {
    fn default() -> Self {
        Self { fields: Vec::new(), shapes: Vec::new(), slots: vec![Slot::EMPTY; 128] }
    }
}

impl Shapes {
    fn add(&mut self, tags: &[u8]) -> Option<usize> {
        let (start, mut counts) = (self.fields.len(), [0u8; 128]);
        for &tag in tags {
            let count = counts.get_mut(usize::from(tag))?;
            *count = count.saturating_add(1);
        }
        for &tag in tags {
            let is_repeated = counts[usize::from(tag)] > 1;
            self.fields.push((tag, if is_repeated { self.slots.len() as u32 } else { tag.into() }));
            self.slots.extend(is_repeated.then_some(Slot::EMPTY));
        }
        self.shapes.push(start..self.fields.len());
        Some(self.shapes.len())
    }
}

#[derive(Default)]
pub(super) struct BodyEncoder<'a> {
    shapes: Shapes,
    numbers: HashMap<Vec<u8>, usize>,
    tags: Vec<u8>,
    values: Vec<Value<&'a [u8]>>,
}

impl<'a> BodyEncoder<'a> {
    pub fn add(&mut self, mut body: &'a [u8], out: &mut Encoder<'a>) {
        self.tags.clear();
        while let Some((tag, value, rest)) = field(body) {
            self.tags.push(tag);
            self.values.push(value);
            body = rest;
        }
        self.tags.extend((!body.is_empty()).then_some(OPAQUE));
        let known = self.numbers.get(&self.tags).copied();
        out.choose(known.unwrap_or(0) as u64);
        let shape = known.unwrap_or_else(|| {
            out.literal(&self.tags);
            let number = self.shapes.add(&self.tags).expect("tags of one byte");
            *self.numbers.entry(self.tags.clone()).or_insert(number)
        });
        let Shapes { fields, shapes, slots } = &mut self.shapes;
        for ((_, slot), value) in fields[shapes[shape - 1].clone()].iter().zip(self.values.drain(..)) {
            out.value(&mut slots[*slot as usize], value);
        }
        if !body.is_empty() {
            out.choose(0);
            out.literal(body);
        }
    }
}

/// A tag, its value, and the bytes after them.
type Field<'a> = (u8, Value<&'a [u8]>, &'a [u8]);

fn field(bytes: &[u8]) -> Option<Field<'_>> {
    let [tag @ 8..0x80, rest @ ..] = bytes else { return None };
    let (number, len) = get(rest)?;
    match tag & 7 {
        VARINT => Some((*tag, Value::Number(number), &rest[len..])),
        SIZED => {
            rest[len..].split_at_checked(number.try_into().ok()?).map(|(word, rest)| (*tag, Value::Word(word), rest))
        }
        _ => None,
    }
}

#[derive(Clone, Default)]
pub(super) struct BodyDecoder(Shapes);

impl BodyDecoder {
    /// Moves on by one body, and writes it if there is somewhere to. Returns how many values it has.
    #[inline]
    pub fn next(&mut self, from: &mut Decoder, out: Option<&mut Vec<u8>>) -> Option<usize> {
        let (known, tags) = from.choice()?;
        let shape = if known == 0 { self.0.add(&from.text.bytes[tags])? } else { known };
        let Shapes { fields, shapes, slots } = &mut self.0;
        let (fields, mut opaque) = (&fields[shapes.get(shape - 1)?.clone()], 0..0);
        let mut rest = fields;
        while let [(tag, slot), later @ ..] = &rest[from.hits(rest.len())..] {
            if *tag == OPAQUE {
                opaque = from.choice()?.1
            } else {
                from.value(&mut slots[*slot as usize])?
            }
            rest = later;
        }
        let Some(out) = out else { return Some(fields.len()) };
        for &(tag, slot) in fields.iter().filter(|(tag, _)| *tag != OPAQUE) {
            match slots[slot as usize].value {
                Value::Number(number) | Value::Stamp(number) => put_tagged(tag, number, out),
                Value::Word(word) => {
                    put_tagged(tag, from.words.range(word).len() as u64, out);
                    from.words.write(word, out);
                    super::has_room(out)?;
                }
            }
        }
        out.extend_from_slice(&from.text.bytes[opaque]);
        Some(fields.len())
    }
}
