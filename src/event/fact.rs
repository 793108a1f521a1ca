//! An event that is decoded once and then shared.
//!
//! Each revision of an object restates nearly all the events of the one before, and replicas
//! restate each other's. Looking an event up by its bytes is far cheaper than decoding it again.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, mem};

use bincode::de::BorrowDecoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use foldhash::HashSet;
use prost::Message;

use crate::api::Event;

/// The encoded size of each thread's recent events.
const GENERATION_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Fact(Arc<Decoded>);

struct Decoded {
    encoded: Box<[u8]>,
    event: Event,
}

/// An event that is not asked for in two generations is forgotten.
#[derive(Default)]
struct Recent {
    young: HashSet<Fact>,
    old: HashSet<Fact>,
    young_bytes: usize,
}

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::default();
}

impl Fact {
    pub fn decode(encoded: &[u8]) -> Option<Self> {
        RECENT.with_borrow_mut(|recent| {
            if let Some(fact) = recent.young.get(encoded) {
                return Some(fact.clone());
            }
            let decode =
                || Some(Self(Arc::new(Decoded { encoded: encoded.into(), event: Event::decode(encoded).ok()? })));
            let fact = recent.old.take(encoded).or_else(decode)?;
            if recent.young_bytes > GENERATION_BYTES {
                mem::swap(&mut recent.young, &mut recent.old);
                recent.young.clear();
                recent.young_bytes = 0;
            }
            recent.young_bytes += encoded.len() + 64;
            recent.young.insert(fact.clone());
            Some(fact)
        })
    }
}

impl From<Event> for Fact {
    fn from(event: Event) -> Self {
        Self(Arc::new(Decoded { encoded: event.encode_to_vec().into(), event }))
    }
}

impl Deref for Fact {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.0.event
    }
}

impl PartialEq for Fact {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.encoded == other.0.encoded
    }
}

impl Eq for Fact {}

impl Hash for Fact {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.encoded.hash(state);
    }
}

impl Borrow<[u8]> for Fact {
    fn borrow(&self) -> &[u8] {
        &self.0.encoded
    }
}

impl fmt::Debug for Fact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.event.fmt(f)
    }
}

impl bincode::Encode for Fact {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        self.0.encoded.encode(encoder)
    }
}

impl<'de, Context> bincode::BorrowDecode<'de, Context> for Fact {
    fn borrow_decode<D: BorrowDecoder<'de, Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Self::decode(<&[u8]>::borrow_decode(decoder)?).ok_or(DecodeError::Other("not an event"))
    }
}
