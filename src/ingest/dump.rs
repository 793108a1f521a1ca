//! Documents with no time of their own. They wait, compressed, until their moment is known.
//!
//! The lists and files of one dump share a moment: the newest timestamp in any of them. An object
//! that comes a second time shows that a later dump has begun, or that this is watch output.

use std::sync::Arc;

use foldhash::HashSet;

use super::document::Untimed;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Pack {
    text: Vec<u8>,
    pub documents: Vec<Waiting>,
    /// Its path inside an archive.
    pub file: Arc<str>,
    /// What the list said of items that do not say it themselves.
    pub api_version: String,
    pub kind: String,
}

pub(super) struct Waiting {
    pub line: u64,
    len: usize,
    pub untimed: Untimed,
}

impl Pack {
    pub fn push(&mut self, line: u64, text: &[u8], untimed: Untimed) {
        self.text.extend_from_slice(text);
        self.documents.push(Waiting { line, len: text.len(), untimed });
    }

    /// `None` if it is empty.
    pub fn close(mut self) -> Option<Self> {
        (!self.documents.is_empty()).then(|| {
            self.text = zstd::bulk::compress(&self.text, 1).expect("compressing in memory");
            self.text.shrink_to_fit();
            self
        })
    }

    pub fn for_each(&self, mut visit: impl FnMut(&Waiting, &[u8])) {
        let bytes = zstd::decode_all(&*self.text).expect("compressed just now");
        let mut rest = &bytes[..];
        for document in &self.documents {
            visit(document, rest.split_off(..document.len).expect("as long as when it was packed"));
        }
    }
}

#[derive(Default)]
pub(super) struct Dump {
    packs: Vec<Pack>,
    objects: HashSet<u64>,
}

fn untimed(packs: &[Pack]) -> impl Iterator<Item = &Untimed> {
    packs.iter().flat_map(|pack| &pack.documents).map(|document| &document.untimed)
}

impl Dump {
    /// Takes the items of a list, or a file's documents. Returns those whose moment is now known.
    pub fn add(&mut self, mut packs: Vec<Pack>) -> Vec<Pack> {
        let mut objects = HashSet::default();
        if !untimed(&packs).all(|it| objects.insert(it.identity)) {
            // Watch output is in order, so each line is no older than those before it.
            let mut newest = untimed(&packs).find_map(|it| it.newest);
            for document in packs.iter_mut().flat_map(|pack| &mut pack.documents) {
                newest = newest.max(document.untimed.newest);
                document.untimed.newest = newest;
            }
            return packs;
        }
        let earlier = if objects.is_disjoint(&self.objects) { Vec::new() } else { self.end() };
        self.objects.extend(objects);
        self.packs.extend(packs);
        earlier
    }

    pub fn end(&mut self) -> Vec<Pack> {
        let mut packs = std::mem::take(self).packs;
        let moment: Option<Time> = untimed(&packs).filter_map(|it| it.newest).max();
        packs.iter_mut().flat_map(|pack| &mut pack.documents).for_each(|document| document.untimed.newest = moment);
        packs
    }
}
