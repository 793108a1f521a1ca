//! Replicas, and the revisions of each, say the same things. Each thread works them out once.

use std::hash::{BuildHasher, Hasher};
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::quality::{FoldHasher, RandomState};

/// Enough for several thousand workloads.
const BYTES_MAX: usize = 4 << 20;

pub(super) struct Memo<T: ?Sized> {
    seed: RandomState,
    known: HashMap<u64, Rc<T>>,
    bytes: usize,
}

impl<T: ?Sized> Default for Memo<T> {
    fn default() -> Self {
        Self { seed: RandomState::default(), known: HashMap::default(), bytes: 0 }
    }
}

impl<T: AsRef<[u8]> + ?Sized> Memo<T> {
    /// `hash` must take in all that `make` reads.
    pub fn get(&mut self, hash: impl FnOnce(&mut FoldHasher), make: impl FnOnce() -> Rc<T>) -> Rc<T> {
        let mut hasher = self.seed.build_hasher();
        hash(&mut hasher);
        if self.bytes > BYTES_MAX {
            self.known.clear();
            self.bytes = 0;
        }
        let made = || {
            let made = make();
            self.bytes += T::as_ref(&made).len() + 64;
            made
        };
        self.known.entry(hasher.finish()).or_insert_with(made).clone()
    }
}
