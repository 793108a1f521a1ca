//! Prints a document by changing some strings in the printed form of another.
//!
//! Replicas come one after the other, and differ only in names, identifiers and times.

use std::ops::Range;

use kubetwin_storage::common_prefix;

/// Texts that differ more in length are not worth comparing.
const LENGTHS_APART_MAX: usize = 64;

/// A string that may differ, without its quotes: a value, or any that is left out.
pub(super) struct Hole {
    pub in_text: Range<usize>,
    /// `None` if it is left out.
    pub printed_at: Option<usize>,
}

/// All the texts are printable ASCII with no escapes.
#[derive(Default)]
pub(super) struct Stencil {
    pub text: Vec<u8>,
    pub printed: Vec<u8>,
    pub holes: Vec<Hole>,
    pub are_holes_sorted: bool,
}

impl Stencil {
    /// Writes nothing, and returns `None`, if the text differs anywhere else.
    pub fn print(&mut self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        (text.len().abs_diff(self.text.len()) <= LENGTHS_APART_MAX && !self.holes.is_empty()).then_some(())?;
        if !std::mem::replace(&mut self.are_holes_sorted, true) {
            self.holes.sort_unstable_by_key(|hole| hole.in_text.start);
        }
        let mut changes = self.changes(text)?;
        changes.sort_unstable_by_key(|(printed, _)| printed.start);
        let mut done = 0;
        for (printed, string) in changes {
            out.extend_from_slice(&self.printed[done..printed.start]);
            out.extend_from_slice(string);
            done = printed.end;
        }
        out.extend_from_slice(&self.printed[done..]);
        Some(())
    }

    /// The parts of the printed form to replace, and with what.
    fn changes<'a>(&self, mut rest: &'a [u8]) -> Option<Vec<(Range<usize>, &'a [u8])>> {
        let (mut changes, mut holes, mut at) = (Vec::with_capacity(32), self.holes.iter(), 0);
        loop {
            let differs_at = at + common_prefix(&self.text[at..], rest);
            if differs_at == self.text.len() {
                return (differs_at - at == rest.len()).then_some(changes);
            }
            let Hole { in_text, printed_at } = holes.find(|hole| hole.in_text.end >= differs_at)?;
            rest = &rest[(in_text.start <= differs_at).then(|| in_text.start - at)?..];
            let string = rest.split_off(..memchr::memchr(b'"', rest)?)?;
            changes.extend(printed_at.map(|start| (start..start + in_text.len(), string)));
            at = in_text.end;
        }
    }
}
