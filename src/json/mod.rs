//! Reads JSON through simd-json's tape, without building a tree.

mod extent;
mod indent;
mod patch;
mod stencil;
mod write;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::Hasher;

pub use extent::object_len;
pub use indent::LikeKubectl;
pub use patch::patched;
use simd_json::{Buffers, ErrorType, Node, StaticNode, Tape};
pub use write::{close, write_compact, write_scalar, write_string};

use crate::time::Time;

/// The deepest CRD schemas reach about 60. serde_json, which reads objects back, stops at 128.
pub const DEPTH_MAX: usize = 100;

thread_local! {
    static SCRATCH: RefCell<Option<(Buffers, Tape<'static>)>> = const { RefCell::new(None) };
}

/// Parses in place, which garbles `text`. The error says what is wrong and never quotes the text.
pub fn parse<T>(text: &mut [u8], read: impl FnOnce(Json) -> T) -> Result<T, String> {
    let (mut buffers, tape) =
        SCRATCH.take().unwrap_or_else(|| (Buffers::with_max_depth(4096, DEPTH_MAX), Tape::null()));
    let (mut tape, is_small) = (tape.reset(), text.len() < 256 << 10);
    let result = match simd_json::fill_tape(text, &mut buffers, &mut tape) {
        Ok(()) => Ok(read(Json(&tape.0))),
        Err(error) => Err(match error.error() {
            ErrorType::DepthLimitExceeded => too_deep(),
            ErrorType::InvalidUtf8 => "not valid UTF-8".to_owned(),
            _ => "not valid JSON".to_owned(),
        }),
    };
    // One large document would otherwise leave each thread with buffers of its size.
    SCRATCH.set(is_small.then(|| (buffers, tape.reset())));
    result
}

pub fn too_deep() -> String {
    format!("nested deeper than the limit of {DEPTH_MAX} levels")
}

/// Without an early exit, so that it takes many bytes at a time.
#[inline]
pub fn is_printable_ascii(text: &[u8]) -> bool {
    text.iter().fold(0, |highest, byte| byte.wrapping_sub(b' ').max(highest)) <= b'~' - b' '
}

/// The text that a document was parsed from, for copying its parts as they were written.
#[derive(Clone, Copy, Default)]
pub struct Verbatim<'a> {
    pub text: &'a [u8],
    /// The address of the copy that was parsed, if the text is one line that needs no more escapes.
    parsed_at: Option<usize>,
}

impl<'a> Verbatim<'a> {
    pub fn new(text: &'a [u8], copy_to_parse: &[u8]) -> Self {
        Self { text, parsed_at: is_printable_ascii(text).then(|| copy_to_parse.as_ptr().addr()) }
    }

    pub fn is_at_hand(self) -> bool {
        self.parsed_at.is_some()
    }

    /// A field with its comma, given its key and the next one.
    #[inline]
    pub fn field(self, key: &str, next_key: &str) -> Option<&'a [u8]> {
        let quote = |key: &str| key.as_ptr().addr().checked_sub(self.parsed_at? + 1);
        self.text.get(quote(key)?..quote(next_key)?).map(<[u8]>::trim_ascii_end)
    }
}

/// A value, or the absence of one. Asking for what is not there gives an absent or empty answer.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a [Node<'a>]);

impl<'a> Json<'a> {
    pub const ABSENT: Self = Self(&[]);

    /// Inlined, so that a key that is known in advance is compared without a call.
    #[inline(always)]
    pub fn get(self, key: &str) -> Self {
        let mut rest = if self.is_object() { &self.0[1..] } else { &[] };
        while let [Node::String(name), tail @ ..] = rest {
            rest = tail;
            match Self::take(&mut rest) {
                Some(value) if *name == key => return value,
                _ => {}
            }
        }
        Self::ABSENT
    }

    #[inline]
    pub fn at(self, path: &[&str]) -> Self {
        path.iter().fold(self, |value, key| value.get(key))
    }

    /// Itself, unless it is absent or null.
    pub fn or(self, other: Self) -> Self {
        self.present().unwrap_or(other)
    }

    pub fn present(self) -> Option<Self> {
        (!matches!(self.0, [] | [Node::Static(StaticNode::Null)])).then_some(self)
    }

    pub fn is_object(self) -> bool {
        matches!(self.0, [Node::Object { .. }, ..])
    }

    pub fn is_array(self) -> bool {
        matches!(self.0, [Node::Array { .. }, ..])
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        let mut rest = if self.is_object() { &self.0[1..] } else { &[] };
        std::iter::from_fn(move || {
            let [Node::String(key), tail @ ..] = rest else { return None };
            rest = tail;
            Some((*key, Self::take(&mut rest)?))
        })
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = if self.is_array() { &self.0[1..] } else { &[] };
        std::iter::from_fn(move || Self::take(&mut rest))
    }

    #[inline]
    fn take(nodes: &mut &'a [Node<'a>]) -> Option<Self> {
        let len = match nodes.first()? {
            Node::Object { count, .. } | Node::Array { count, .. } => count + 1,
            _ => 1,
        };
        nodes.split_off(..len).map(Self)
    }

    /// Every key and string in it, at any depth, in order.
    #[inline]
    pub fn texts(self) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(|node| if let Node::String(text) = node { Some(*text) } else { None })
    }

    pub fn hash_into(self, hasher: &mut impl Hasher) {
        hasher.write_usize(self.0.len());
        for node in self.0 {
            match *node {
                Node::String(text) => hasher.write(text.as_bytes()),
                Node::Object { len, .. } => hasher.write_u64((len as u64) << 8),
                Node::Array { len, .. } => hasher.write_u64((len as u64) << 8 | 1),
                Node::Static(StaticNode::Null) => hasher.write_u64(2),
                Node::Static(StaticNode::Bool(value)) => hasher.write_u64(3 + u64::from(value)),
                Node::Static(StaticNode::I64(number)) => hasher.write_u128((number as u128) << 64 | 5),
                Node::Static(StaticNode::U64(number)) => hasher.write_u128(u128::from(number) << 64 | 6),
                Node::Static(StaticNode::F64(number)) => hasher.write_u128(u128::from(number.to_bits()) << 64 | 7),
            }
        }
    }

    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        if let [Node::String(text)] = self.0 { Some(text) } else { None }
    }

    pub fn str(self) -> &'a str {
        self.as_str().unwrap_or_default()
    }

    /// A string, or a number as text: quantities and percentages come as either.
    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        match self.0 {
            [Node::Static(number @ (StaticNode::I64(_) | StaticNode::U64(_) | StaticNode::F64(_)))] => {
                number.to_string().into()
            }
            _ => self.str().into(),
        }
    }

    #[inline]
    pub fn string(self) -> String {
        self.text().into_owned()
    }

    pub fn int(self) -> Option<i64> {
        match self.0 {
            [Node::Static(StaticNode::I64(number))] => Some(*number),
            [Node::Static(StaticNode::U64(number))] => (*number).try_into().ok(),
            [Node::Static(StaticNode::F64(number))] if number.fract() == 0.0 => Some(*number as i64),
            // Exports by way of protobuf quote their integers.
            _ => self.as_str()?.parse().ok(),
        }
    }

    pub fn count(self) -> u32 {
        self.int().and_then(|number| number.try_into().ok()).unwrap_or_default()
    }

    pub fn as_bool(self) -> Option<bool> {
        if let [Node::Static(StaticNode::Bool(value))] = self.0 { Some(*value) } else { None }
    }

    pub fn is_true(self) -> bool {
        self.as_bool() == Some(true)
    }

    /// `None` also for the zero times that Go writes for "never".
    pub fn time(self) -> Option<Time> {
        self.as_str()?.parse().ok().filter(|time: &Time| time.seconds > 0 && time.is_recordable())
    }

    pub fn strings(self) -> Vec<String> {
        self.items().map(Self::string).collect()
    }

    pub fn string_map(self) -> BTreeMap<String, String> {
        let mut map = BTreeMap::new();
        for (key, value) in self.fields() {
            map.insert(key.to_owned(), value.string());
        }
        map
    }
}

/// An owned copy, for the rare document that must be rearranged.
pub fn to_value(value: Json) -> serde_json::Value {
    let mut text = Vec::new();
    write_compact(value, &mut text);
    serde_json::from_slice(&text).unwrap_or_default()
}
