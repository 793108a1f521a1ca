//! The cause, in a sentence or two, with the records behind it.

mod node;
mod pod;
mod workload;

pub use node::node;
pub use pod::{PodStory, pod};
pub use workload::{WorkloadStory, workload};

use super::cause::Trouble;
use crate::api::WhyResponse;
use crate::event::key::Key;

fn answer(key: Key, uid: &str, trouble: Option<&Trouble>, when_fine: impl FnOnce() -> String) -> WhyResponse {
    let blank = WhyResponse { subject: Some(key.subject(uid)), uid: uid.into(), ..WhyResponse::default() };
    match trouble {
        None => WhyResponse { summary: format!("{key} {}.", when_fine()), ..blank },
        Some(trouble) => WhyResponse {
            cause: trouble.cause.code().into(),
            since: trouble.since,
            summary: format!("{key} {}.", trouble.says),
            evidence: trouble.citations(),
            cause_lies_outside: trouble.lies_outside,
            next: trouble.check.clone(),
            ..blank
        },
    }
}
