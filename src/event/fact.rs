//! An event that is decoded once and then shared.
//!
//! Each revision of an object restates nearly all the events of the one before, and apart from their
//! times, so do all pods. Looking an event up by its bytes is far cheaper than decoding it again.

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
use crate::time::Time;

/// The encoded size of each thread's recent events.
const GENERATION_BYTES: usize = 1 << 20;

/// Dereferences to the event without its time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fact {
    pub at: Option<Time>,
    undated: Shared,
}

#[derive(Clone)]
struct Shared(Arc<(Box<[u8]>, Event)>);

/// An event that is not asked for in two generations is forgotten.
#[derive(Default)]
struct Recent {
    young: HashSet<Shared>,
    old: HashSet<Shared>,
    young_bytes: usize,
}

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::default();
}

impl Fact {
    pub fn decode(at: Option<Time>, undated: &[u8]) -> Option<Self> {
        Some(Self { at, undated: Shared::decode(undated)? })
    }

    #[inline]
    pub fn is(&self, at: Option<Time>, undated: &[u8]) -> bool {
        self.at == at && self.undated.encoded() == undated
    }

    pub fn to_event(&self) -> Event {
        Event { at: self.at, ..(**self).clone() }
    }
}

impl Shared {
    fn decode(encoded: &[u8]) -> Option<Self> {
        RECENT.with_borrow_mut(|recent| {
            if let Some(shared) = recent.young.get(encoded) {
                return Some(shared.clone());
            }
            let decode = || Some(Self(Arc::new((encoded.into(), Event::decode(encoded).ok()?))));
            let shared = recent.old.take(encoded).or_else(decode)?;
            if recent.young_bytes > GENERATION_BYTES {
                mem::swap(&mut recent.young, &mut recent.old);
                recent.young.clear();
                recent.young_bytes = 0;
            }
            recent.young_bytes += encoded.len() + 64;
            recent.young.insert(shared.clone());
            Some(shared)
        })
    }

    fn encoded(&self) -> &[u8] {
        &self.0.0
    }
}

impl From<Event> for Fact {
    fn from(mut event: Event) -> Self {
        Self { at: event.at.take(), undated: Shared(Arc::new((event.encode_to_vec().into(), event))) }
    }
}

impl Deref for Fact {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.undated.0.1
    }
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.encoded() == other.encoded()
    }
}

impl Eq for Shared {}

impl Hash for Shared {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.encoded().hash(state);
    }
}

impl Borrow<[u8]> for Shared {
    fn borrow(&self) -> &[u8] {
        self.encoded()
    }
}

impl fmt::Debug for Fact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_event().fmt(f)
    }
}

impl bincode::Encode for Fact {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        (self.undated.encoded(), self.at.map(|at| (at.seconds, at.nanos))).encode(encoder)
    }
}

impl<'de, Context> bincode::BorrowDecode<'de, Context> for Fact {
    fn borrow_decode<D: BorrowDecoder<'de, Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        let (encoded, at) = <(&[u8], Option<(i64, i32)>)>::borrow_decode(decoder)?;
        let undated = Shared::decode(encoded).ok_or(DecodeError::Other("not an event"))?;
        Ok(Self { at: at.map(|(seconds, nanos)| Time { seconds, nanos }), undated })
    }
}
