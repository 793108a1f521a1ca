//! What an event is about, told from its bytes without decoding it.

use prost::encoding::{DecodeContext, decode_key, skip_field};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Metadata,
    /// The spec of any kind.
    Declared,
    Condition,
    Sandbox,
    Network,
    Container,
    Scheduling,
    Phase,
    Deletion,
    Lifecycle,
    Replicas,
    Heartbeat,
    Other,
}

impl Topic {
    /// By the number of the field in `Event.fact`. `None` if the bytes are not fields.
    pub fn of(mut event: &[u8]) -> Option<Self> {
        while !event.is_empty() {
            let (number, wire_type) = decode_key(&mut event).ok()?;
            return Some(match number {
                6 => Self::Metadata,
                7 | 16 | 17 | 23 | 24 => Self::Declared,
                8 => Self::Condition,
                9 => Self::Sandbox,
                10 => Self::Network,
                11 => Self::Container,
                12 => Self::Scheduling,
                13 => Self::Phase,
                14 => Self::Deletion,
                15 => Self::Lifecycle,
                18 => Self::Replicas,
                20 => Self::Heartbeat,
                _ => {
                    skip_field(wire_type, number, &mut event, DecodeContext::default()).ok()?;
                    continue;
                }
            });
        }
        Some(Self::Other)
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::Topic;
    use crate::api::Event;
    use crate::event::What;
    use crate::event::wire::put_bytes;

    #[test]
    fn agrees_with_the_decoder_on_every_field() {
        let mut facts = 0;
        for number in 1..100 {
            let mut bytes = Vec::new();
            put_bytes(2, b"Reason", &mut bytes);
            prost::encoding::bytes::encode(number, &Vec::new(), &mut bytes);
            let Ok(Event { fact, .. }) = Event::decode(&*bytes) else { continue };
            facts += usize::from(fact.is_some());
            let expected = match fact {
                Some(What::Metadata(_)) => Topic::Metadata,
                Some(What::Pod(_) | What::Node(_) | What::Workload(_) | What::Budget(_) | What::Storage(_)) => {
                    Topic::Declared
                }
                Some(What::Condition(_)) => Topic::Condition,
                Some(What::Sandbox(_)) => Topic::Sandbox,
                Some(What::Network(_)) => Topic::Network,
                Some(What::Container(_)) => Topic::Container,
                Some(What::Scheduling(_)) => Topic::Scheduling,
                Some(What::Phase(_)) => Topic::Phase,
                Some(What::Deletion(_)) => Topic::Deletion,
                Some(What::Lifecycle(_)) => Topic::Lifecycle,
                Some(What::Replicas(_)) => Topic::Replicas,
                Some(What::Heartbeat(_)) => Topic::Heartbeat,
                Some(What::Coverage(_)) | None => Topic::Other,
            };
            assert_eq!(Topic::of(&bytes), Some(expected), "field {number}");
        }
        assert!(facts > 10);
    }
}
