//! Parses a document without its field sets. They are a third of what a cluster sends, and are never kept.

use std::cell::RefCell;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::json::{self, Json, Verbatim};

static FIELD_SET: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""fieldsV1":"#));
const SCRATCH_BYTES_MAX: usize = 256 << 10;

thread_local! {
    static SCRATCH: RefCell<[Vec<u8>; 2]> = RefCell::default();
}

/// `read` also gets the text that was parsed.
pub fn parse<T>(text: &[u8], read: impl FnOnce(Json, Verbatim) -> T) -> Result<T, String> {
    let [mut lean, mut garbled] = SCRATCH.take();
    lean.clear();
    strip(text, &mut lean);
    garbled.clone_from(&lean);
    let verbatim = Verbatim::new(&lean, &garbled);
    let result = json::parse(&mut garbled, |document| read(document, verbatim));
    if lean.len() < SCRATCH_BYTES_MAX {
        SCRATCH.set([lean, garbled]);
    }
    result
}

/// One that is missed here is dropped by redaction.
fn strip(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = FIELD_SET.find(text) {
        let (key_end, before) = (at + FIELD_SET.needle().len(), text[..at].trim_ascii_end());
        let value = text[key_end..].trim_ascii_start();
        let len = value.starts_with(b"{").then(|| json::object_len(value)).flatten();
        match before.strip_suffix(b",").zip(len) {
            Some((before, len)) => {
                out.extend_from_slice(before);
                text = &value[len..];
            }
            None => break,
        }
    }
    out.extend_from_slice(text);
}
