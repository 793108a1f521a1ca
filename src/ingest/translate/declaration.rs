//! An encoded event that many revisions share.

use std::rc::Rc;

use prost::Message;

use super::Counts;
use crate::event::What;

pub(super) struct Declaration {
    pub counts: Counts,
    encoded: Vec<u8>,
}

impl Declaration {
    pub fn of(what: What) -> Rc<Self> {
        let event = what.at(None);
        Rc::new(Self { counts: Counts::of(&event), encoded: event.encode_to_vec() })
    }
}

impl AsRef<[u8]> for Declaration {
    fn as_ref(&self) -> &[u8] {
        &self.encoded
    }
}
