//! Measures sandboxes from changes as they come, by KEP-3085's definitions.

use foldhash::HashMap;

use super::cause::messages::is_missing_volume_source;
use crate::api::Change;
use crate::event::{NetworkState, SandboxState, SchedulingState, What};
use crate::time::{MINUTE, SECOND, Time};
use crate::view::proves_sandbox;

/// An older fact was only listed, and did not happen while the meter ran.
const FRESH: i64 = MINUTE;

pub enum Measurement {
    /// From binding to the first sign of the first sandbox. Not given where the wait was the user's fault.
    Latency {
        seconds: f64,
    },
    Failure,
    Recreation,
}

enum Waiting {
    First { bound: Time, is_user_error: bool },
    Replacement,
}

/// Holds only the pods that are waiting for a sandbox.
#[derive(Default)]
pub struct SandboxMeter(HashMap<String, Waiting>);

impl SandboxMeter {
    pub fn measure(&mut self, change: &Change) -> Option<Measurement> {
        let (event, uid) = (change.event.as_ref()?, &change.subject.as_ref()?.uid);
        if event.is_removal() {
            self.0.remove(uid);
        }
        let at = event.at?;
        let is_fresh = change.time?.as_nanos() - at.as_nanos() < FRESH;
        match event.fact.as_ref()? {
            _ if proves_sandbox(event) => match self.0.remove(uid)? {
                Waiting::First { is_user_error: true, .. } => None,
                Waiting::First { bound, .. } => Some(Measurement::Latency {
                    seconds: (at.as_nanos() - bound.as_nanos()).max(0) as f64 / SECOND as f64,
                }),
                Waiting::Replacement => Some(Measurement::Recreation),
            },
            _ if !is_fresh => None,
            // The scheduler's Event repeats the binding, and may come after the sandbox.
            What::Scheduling(it) if it.state() == SchedulingState::Bound && event.count == 0 => {
                self.0.insert(uid.clone(), Waiting::First { bound: at, is_user_error: false });
                None
            }
            What::Network(it) => (it.state() == NetworkState::SetupFailed).then_some(Measurement::Failure),
            What::Sandbox(it) => {
                match (it.state(), self.0.get_mut(uid)) {
                    (SandboxState::Lost, None) => drop(self.0.insert(uid.clone(), Waiting::Replacement)),
                    (SandboxState::VolumeFailed, Some(Waiting::First { is_user_error, .. })) => {
                        *is_user_error |= is_missing_volume_source(&event.message)
                    }
                    _ => {}
                }
                (it.state() == SandboxState::Failed).then_some(Measurement::Failure)
            }
            _ => None,
        }
    }
}
