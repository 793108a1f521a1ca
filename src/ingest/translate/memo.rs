//! Replicas, and the revisions of each, declare the same things. Each thread translates them once.

use std::hash::{BuildHasher, Hasher};
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::quality::{FoldHasher, RandomState};
use prost::Message;

use crate::api::Event;
use crate::event::What;

/// Of encoded events. Decoded, they take a few times as much.
const BYTES_MAX: usize = 1 << 20;

pub(super) struct Declaration {
    pub event: Event,
    pub encoded: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Memo {
    seed: RandomState,
    known: HashMap<u64, Rc<Declaration>>,
    bytes: usize,
}

impl Memo {
    /// `hash` must take in all that `translate` reads.
    pub fn get(&mut self, hash: impl FnOnce(&mut FoldHasher), translate: impl FnOnce() -> What) -> Rc<Declaration> {
        let mut hasher = self.seed.build_hasher();
        hash(&mut hasher);
        if self.bytes > BYTES_MAX {
            *self = Self { seed: self.seed.clone(), ..Self::default() };
        }
        let made = || {
            let event = translate().at(None);
            let encoded = event.encode_to_vec();
            self.bytes += encoded.len() + 64;
            Rc::new(Declaration { event, encoded })
        };
        self.known.entry(hasher.finish()).or_insert_with(made).clone()
    }
}
