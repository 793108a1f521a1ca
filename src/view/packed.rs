//! A subject's state as a record of a checkpoint.
//!
//! Replicas differ in little but their identities, times and record numbers. With those apart, the log keeps the rest
//! once, and a state that is unpacked over its neighbour's changes in only a few places.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::{BorrowDecode, Encode};
use bytes::Bytes;
use kubetwin_storage::{Entry, after_step, get_varint, put_varint, step};

use super::complaints::Complaints;
use super::life::{Cited, Gathered, Life, Revision};
use super::sandbox::SandboxSigns;
use super::subject::SubjectState;
use crate::event::Fact;
use crate::event::wire::{Fields, put_bytes, put_number};
use crate::time::Time;

const ENCODING: Configuration<LittleEndian, Varint, Limit<{ 1 << 30 }>> = bincode::config::standard().with_limit();

const REST: u8 = 1;
const UID: u8 = 2;
const CREATED: u8 = 3;
const VERSION: u8 = 4;
/// A byte for each fact, which says where to find its record's number and its time.
const PATTERN: u8 = 5;
const NEW_NUMBERS: u8 = 6;
const STATED: u8 = 7;
const SIGN: u8 = 8;

/// A pattern has three bits for the number and three for the seconds. Each names a recent value, or is one of these.
const NEW: u8 = 4;
const UNDATED: u8 = 5;
const HAS_NANOS: u8 = 1 << 6;

/// What is nearly always empty, or the same for all. Times count from the entry's.
#[derive(Encode, BorrowDecode)]
struct RestOfLife {
    is_dated: bool,
    version_high: Option<u64>,
    revision: Option<(bool, bool)>,
    seen: i64,
    removed: Option<i64>,
    patches: Vec<u64>,
    disruption: Option<Cited>,
    heartbeat: Option<Box<Cited>>,
    complaints: Complaints,
    ready_by_runtime: Option<Box<Cited>>,
}

/// The last few distinct values. A new one is written as a step from the one before it.
struct Recent([u64; NEW as usize]);

impl Recent {
    fn put(&mut self, value: u64, new_numbers: &mut Vec<u8>) -> u8 {
        self.0.iter().position(|known| *known == value).map_or_else(
            || {
                put_varint(step(self.0[0], value), new_numbers);
                self.learn(value);
                NEW
            },
            |at| at as u8,
        )
    }

    #[inline]
    fn take(&mut self, code: u8, new_numbers: &mut &[u8]) -> Option<u64> {
        if code == NEW {
            self.learn(after_step(self.0[0], take_number(new_numbers)?));
        }
        Some(self.0[usize::from(code % NEW)])
    }

    fn learn(&mut self, value: u64) {
        self.0 = [value, self.0[0], self.0[1], self.0[2]];
    }
}

fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let (number, len) = get_varint(bytes)?;
    *bytes = &bytes[len..];
    Some(number)
}

impl SubjectState {
    /// The entry has the time and the number of the object's revision, if there is one.
    pub fn pack(&self, key: Bytes) -> Entry {
        let (Self { life, early, guess }, mut body) = (self, Vec::with_capacity(1280));
        let revision = life.as_ref().and_then(|life| life.revision);
        let (time, seq) = revision.map_or((0, 0), |revision| (revision.time, revision.seq));
        let rest = (early, guess, life.as_ref().map(|life| RestOfLife::of(life, time)));
        put_bytes(REST, &bincode::encode_to_vec(rest, ENCODING).expect("a vector grows"), &mut body);
        if let Some(Life { uid, created, version, stated, gathered: Gathered { sandbox, .. }, .. }) = life {
            let created = created.unwrap_or_default() as u64;
            put_bytes(UID, uid.as_bytes(), &mut body);
            put_number(CREATED, created, &mut body);
            put_number(VERSION, version.unwrap_or_default() as u64, &mut body);
            let ([mut seqs, mut seconds], mut new) = ([seq, created].map(|it| Recent([it; _])), Vec::with_capacity(32));
            let code = |Cited { fact, seq }: &Cited| {
                let code = seqs.put(*seq, &mut new)
                    | fact.at.map_or(UNDATED, |at| seconds.put(at.seconds as u64, &mut new)) << 3;
                let nanos = fact.at.map(|at| at.nanos as u64).filter(|nanos| *nanos != 0);
                nanos.inspect(|nanos| put_varint(*nanos, &mut new)).map_or(code, |_| code | HAS_NANOS)
            };
            put_bytes(PATTERN, &Vec::from_iter(stated.iter().chain(sandbox.all()).map(code)), &mut body);
            put_bytes(NEW_NUMBERS, &new, &mut body);
            stated.iter().for_each(|cited| put_bytes(STATED, cited.fact.undated(), &mut body));
            sandbox.all().iter().for_each(|cited| put_bytes(SIGN, cited.fact.undated(), &mut body));
        }
        Entry { key, time, seq, body: body.into() }
    }

    /// Replaces this state. `None` if the entry is not one that `pack` made.
    pub fn unpack(&mut self, &Entry { time, seq, ref body, .. }: &Entry) -> Option<()> {
        let mut fields = Fields(body);
        let rest: Option<RestOfLife>;
        (self.early, self.guess, rest) = bincode::borrow_decode_from_slice(fields.bytes(REST)?, ENCODING).ok()?.0;
        let Life { mut uid, mut stated, gathered: Gathered { sandbox: SandboxSigns(mut signs), .. }, .. } =
            self.life.take().unwrap_or_default();
        let Some(rest) = rest else { return Some(()) };
        str::from_utf8(fields.bytes(UID)?).ok()?.clone_into(&mut uid);
        let (created, version) = (fields.number(CREATED)?, fields.number(VERSION)?);
        let (mut pattern, mut new) = (fields.bytes(PATTERN)?.iter(), fields.bytes(NEW_NUMBERS)?);
        let [mut seqs, mut seconds] = [seq, created].map(|it| Recent([it; _]));
        for (field, list) in [(STATED, &mut stated), (SIGN, &mut signs)] {
            let mut count = 0;
            while let Some(undated) = fields.bytes(field) {
                let code = *pattern.next()?;
                let (seq, mut at) = (seqs.take(code & 7, &mut new)?, None);
                if code >> 3 != UNDATED {
                    let seconds = seconds.take(code >> 3 & 7, &mut new)? as i64;
                    at = Some(Time {
                        seconds,
                        nanos: if code & HAS_NANOS == 0 { 0 } else { take_number(&mut new)? as i32 },
                    });
                }
                match list.get_mut(count) {
                    Some(cited) => cited.seq = cited.fact.restate(at, undated).and(Some(seq))?,
                    None => list.push(Cited { fact: Fact::decode(at, undated)?, seq }),
                }
                count += 1;
            }
            list.truncate(count);
        }
        let RestOfLife { disruption, heartbeat, complaints, ready_by_runtime, .. } = rest;
        self.life = Some(Life {
            uid,
            created: rest.is_dated.then_some(created as i64),
            version: rest.version_high.map(|high| u128::from(high) << 64 | u128::from(version)),
            revision: rest.revision.map(|(inferred, is_watched)| Revision { seq, time, inferred, is_watched }),
            patches: rest.patches,
            seen: time.wrapping_add(rest.seen),
            removed: rest.removed.map(|removed| time.wrapping_add(removed)),
            stated,
            gathered: Gathered { sandbox: SandboxSigns(signs), disruption, heartbeat, complaints, ready_by_runtime },
        });
        Some(())
    }
}

impl RestOfLife {
    fn of(life: &Life, time: i64) -> Self {
        let Gathered { sandbox: _, disruption, heartbeat, complaints, ready_by_runtime } = &life.gathered;
        Self {
            is_dated: life.created.is_some(),
            version_high: life.version.map(|version| (version >> 64) as u64),
            revision: life.revision.map(|revision| (revision.inferred, revision.is_watched)),
            seen: life.seen.wrapping_sub(time),
            removed: life.removed.map(|removed| removed.wrapping_sub(time)),
            patches: life.patches.clone(),
            disruption: disruption.clone(),
            heartbeat: heartbeat.clone(),
            complaints: complaints.clone(),
            ready_by_runtime: ready_by_runtime.clone(),
        }
    }
}
