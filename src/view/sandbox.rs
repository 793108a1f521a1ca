//! Whether a pod has a ready sandbox, from every dated sign of one.
//!
//! The kubelet announces no successful sandbox, and before 1.36 reports it only after the image
//! pull. But it pulls, creates and starts only inside one, so each of those is a sign too.

use bincode::{BorrowDecode, Encode};

use super::life::Cited;
use crate::api::Event;
use crate::event::{ContainerState, Fact, NetworkState, OLD_SANDBOX_CONDITION, SANDBOX_CONDITION, SandboxState, What};

/// In the order that wins a tie. Kubernetes' times are whole seconds, and within one second a
/// replacement follows a loss far more often than the reverse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Down,
    Up,
    Stopped,
}

/// Whether the event can only have happened in a ready sandbox.
pub fn proves_sandbox(event: &Event) -> bool {
    meaning(event) == Some(Sign::Up)
}

fn sign(fact: &Fact) -> Option<Sign> {
    fact.at.and_then(|_| meaning(fact))
}

fn meaning(event: &Event) -> Option<Sign> {
    use ContainerState::{Created, PullFailed, Pulled, Pulling, Started, Waiting};
    match event.fact.as_ref()? {
        What::Sandbox(sandbox) => match sandbox.state() {
            SandboxState::Ready => Some(Sign::Up),
            SandboxState::Creating | SandboxState::Failed | SandboxState::Lost => Some(Sign::Down),
            SandboxState::Stopped => Some(Sign::Stopped),
            _ => None,
        },
        What::Network(network) => (network.state() == NetworkState::SetupFailed).then_some(Sign::Down),
        What::Container(container) => match container.state() {
            Pulling | Pulled | PullFailed | Created | Started => Some(Sign::Up),
            Waiting if matches!(&*event.reason, "BackOff" | "Failed") => Some(Sign::Up),
            _ => None,
        },
        What::Condition(condition) if matches!(&*condition.r#type, SANDBOX_CONDITION | OLD_SANDBOX_CONDITION) => {
            Some(if condition.status == "True" { Sign::Up } else { Sign::Down })
        }
        _ => None,
    }
}

fn is_up(cited: &Cited) -> bool {
    sign(&cited.fact) == Some(Sign::Up)
}

/// At most three signs, oldest first: the last of the previous state, and the first and the last
/// of the present one.
#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub(super) struct SandboxSigns(pub Vec<Cited>);

pub struct SandboxVerdict<'a> {
    pub is_ready: bool,
    pub was_ever_ready: bool,
    pub first: &'a Cited,
    pub last: &'a Cited,
}

impl SandboxSigns {
    pub fn add(&mut self, cited: &Cited) {
        let rank = |cited: &Cited| (cited.fact.at, sign(&cited.fact));
        let new @ (_, Some(_)) = rank(cited) else { return };
        let Err(at) = self.0.binary_search_by_key(&new, rank) else { return };
        self.0.insert(at, cited.clone());
        let (first, last) = (self.start_of_run(), self.0.len() - 1);
        self.0.drain((first + 1).min(last)..last);
        self.0.drain(..first.saturating_sub(1));
    }

    pub fn all(&self) -> &[Cited] {
        &self.0
    }

    pub fn verdict(&self) -> Option<SandboxVerdict<'_>> {
        let last = self.0.last()?;
        let (is_ready, was_ever_ready) = (is_up(last), self.0.iter().any(is_up));
        Some(SandboxVerdict { is_ready, was_ever_ready, first: &self.0[self.start_of_run()], last })
    }

    fn start_of_run(&self) -> usize {
        let state = self.0.last().map(is_up);
        self.0.iter().rposition(|cited| Some(is_up(cited)) != state).map_or(0, |before| before + 1)
    }
}
