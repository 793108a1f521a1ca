//! An event that is shared, and decoded only once something reads it.
//!
//! Each revision of an object restates nearly all the events of the one before, and apart from their
//! times, so do all pods. Looking an event up by its bytes is far cheaper than decoding it again.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::{fmt, mem};

use bincode::de::BorrowDecoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use foldhash::quality::FixedState;
use prost::Message;
use smallvec::SmallVec;

use super::Topic;
use crate::api::Event;
use crate::time::Time;

/// For each thread's recent events.
const PLACES: usize = 1 << 12;
const KEPT_BYTES_MAX: usize = 2 << 20;

/// Dereferences to the event without its time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fact {
    pub at: Option<Time>,
    undated: Shared,
}

#[derive(Clone)]
struct Shared(Arc<Undated>);

/// What a fold reads comes first, in one line of the cache.
#[repr(C)]
struct Undated {
    topic: Topic,
    encoded: SmallVec<[u8; 32]>,
    event: OnceLock<Event>,
}

/// Each place holds the last event whose hash led there.
struct Recent {
    kept: Box<[(u64, Option<Shared>); PLACES]>,
    /// Of all that was put in `kept` since it was empty.
    kept_bytes: usize,
    /// Hashes of events that were met once. Most never come again, and would only push out those that do.
    glimpsed: Box<[u16; PLACES]>,
}

impl Default for Recent {
    fn default() -> Self {
        Self { kept: Box::new([const { (0, None) }; PLACES]), kept_bytes: 0, glimpsed: Box::new([0; PLACES]) }
    }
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
        self.at == at && are_equal(self.undated(), undated)
    }

    /// Becomes another fact, at no cost if only the time differs.
    #[inline]
    pub fn restate(&mut self, at: Option<Time>, undated: &[u8]) -> Option<()> {
        if !are_equal(self.undated(), undated) {
            match Arc::get_mut(&mut self.undated.0) {
                // Nothing shares it, so it differs from pod to pod, and a look-up would not pay.
                Some(Undated { topic, encoded, event }) => {
                    *topic = Topic::of(undated)?;
                    event.take();
                    encoded.clear();
                    encoded.extend_from_slice(undated);
                }
                None => self.undated = Shared::decode(undated)?,
            }
        }
        self.at = at;
        Some(())
    }

    /// The event, encoded without its time.
    #[inline]
    pub fn undated(&self) -> &[u8] {
        self.undated.encoded()
    }

    #[inline]
    pub fn topic(&self) -> Topic {
        self.undated.0.topic
    }

    #[inline]
    pub fn is_removal(&self) -> bool {
        self.topic() == Topic::Deletion && (**self).is_removal()
    }

    pub fn to_event(&self) -> Event {
        Event { at: self.at, ..(**self).clone() }
    }
}

impl Shared {
    fn decode(encoded: &[u8]) -> Option<Self> {
        RECENT.with_borrow_mut(|recent| {
            let hash = FixedState::default().hash_one(encoded);
            let (place, glimpse) = (hash as usize % PLACES, (hash >> 48) as u16);
            if let (known, Some(shared)) = &recent.kept[place]
                && *known == hash
                && are_equal(shared.encoded(), encoded)
            {
                return Some(shared.clone());
            }
            let topic = Topic::of(encoded)?;
            let shared =
                Self(Arc::new(Undated { topic, encoded: SmallVec::from_slice(encoded), event: OnceLock::new() }));
            if mem::replace(&mut recent.glimpsed[place], glimpse) == glimpse
                || matches!(topic, Topic::Metadata | Topic::Declared)
            {
                if recent.kept_bytes > KEPT_BYTES_MAX {
                    *recent = Recent::default();
                }
                (recent.kept[place], recent.kept_bytes) =
                    ((hash, Some(shared.clone())), recent.kept_bytes + encoded.len());
            }
            Some(shared)
        })
    }

    #[inline]
    fn encoded(&self) -> &[u8] {
        &self.0.encoded
    }
}

/// Most facts are too short to be worth a call.
#[inline(always)]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            4..8 => ends::<4>(a) == ends(b),
            8..16 => ends::<8>(a) == ends(b),
            16..32 => ends::<16>(a) == ends(b),
            32..64 => ends::<32>(a) == ends(b),
            _ => a == b,
        }
}

impl From<Event> for Fact {
    fn from(mut event: Event) -> Self {
        let (at, encoded) = (event.at.take(), event.encode_to_vec());
        let topic = Topic::of(&encoded).expect("just encoded");
        Self { at, undated: Shared(Arc::new(Undated { topic, encoded: encoded.into(), event: event.into() })) }
    }
}

impl Deref for Fact {
    type Target = Event;

    #[inline]
    fn deref(&self) -> &Event {
        let Undated { encoded, event, .. } = &*self.undated.0;
        // The bytes have passed a checksum, so only a forged store could hold some that are no event.
        event.get_or_init(|| Event::decode(&**encoded).unwrap_or_default())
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
