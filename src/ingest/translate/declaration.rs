//! An event that many revisions share, both decoded and encoded.

use std::rc::Rc;

use prost::Message;

use crate::api::Event;
use crate::event::What;

pub(super) struct Declaration {
    pub event: Event,
    encoded: Vec<u8>,
}

impl Declaration {
    pub fn of(what: What) -> Rc<Self> {
        let event = what.at(None);
        Rc::new(Self { encoded: event.encode_to_vec(), event })
    }
}

impl AsRef<[u8]> for Declaration {
    fn as_ref(&self) -> &[u8] {
        &self.encoded
    }
}
