//! The warnings about an object, one for each kind of complaint, and the pulls that have not ended.

use bincode::{BorrowDecode, Encode};

use super::life::Cited;
use crate::api::Event;
use crate::event::{ContainerState, NetworkState, SandboxState, What};
use crate::time::Time;

const COMPLAINTS_MAX: usize = 10;
/// Events of type Normal that explain trouble all the same.
const TELLING_REASONS: [&str; 5] =
    ["TriggeredScaleUp", "NotTriggerScaleUp", "Nominated", "SuccessfulRescale", "ScaleDown"];

#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub struct Complaint {
    pub first: Cited,
    pub last: Cited,
}

/// Oldest first, by their last occurrence.
#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct Complaints(Vec<Complaint>);

impl Complaint {
    pub fn since(&self) -> Option<Time> {
        first_time(&self.first)
    }

    pub fn is_about(&self, container: &str, state: ContainerState) -> bool {
        self.last.container().is_some_and(|it| it.name == container && it.state() == state)
    }
}

fn first_time(cited: &Cited) -> Option<Time> {
    cited.fact.first_at.or(cited.fact.at)
}

impl Complaints {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Complaint> + Clone {
        self.0.iter()
    }

    /// Those made again at or after a time, newest first.
    pub fn since(&self, time: Option<Time>) -> impl Iterator<Item = &Complaint> + Clone {
        let second = time.map(|time| time.seconds);
        self.0.iter().rev().take_while(move |complaint| complaint.last.fact.at.map(|at| at.seconds) >= second)
    }

    pub(super) fn add(&mut self, cited: &Cited) {
        if let Some(pulled) =
            cited.container().filter(|it| matches!(it.state(), ContainerState::Pulled | ContainerState::Started))
        {
            self.0.retain(|it| !it.is_about(&pulled.name, ContainerState::Pulling) || it.last.fact.at > cited.fact.at);
        }
        if !is_complaint(&cited.fact) {
            return;
        }
        let known = self.0.iter().position(|known| is_same(&known.last.fact, &cited.fact)).map(|at| self.0.remove(at));
        let mut complaint = known.unwrap_or_else(|| Complaint { first: cited.clone(), last: cited.clone() });
        if first_time(cited) < complaint.since() {
            complaint.first = cited.clone();
        }
        if (cited.fact.at, cited.fact.count) > (complaint.last.fact.at, complaint.last.fact.count) {
            complaint.last = cited.clone();
        }
        self.0.insert(self.0.partition_point(|other| other.last.fact.at <= complaint.last.fact.at), complaint);
        self.0.drain(..self.0.len().saturating_sub(COMPLAINTS_MAX));
    }
}

fn is_complaint(event: &Event) -> bool {
    use ContainerState::{ProbeFailed, PullFailed, Pulling, Stopping};
    event.warning
        || match &event.fact {
            Some(What::Sandbox(it)) => {
                matches!(it.state(), SandboxState::Failed | SandboxState::Lost | SandboxState::VolumeFailed)
            }
            Some(What::Network(it)) => matches!(
                it.state(),
                NetworkState::SetupFailed | NetworkState::TeardownFailed | NetworkState::NodeNotReady
            ),
            Some(What::Container(it)) if it.state() == Stopping => event.message.contains("will be restarted"),
            Some(What::Container(it)) => matches!(it.state(), Pulling | PullFailed | ProbeFailed),
            Some(_) => false,
            None => {
                TELLING_REASONS.contains(&&*event.reason)
                    || ["Disruption", "Spot", "Preempt"].iter().any(|it| event.reason.starts_with(it))
            }
        }
}

/// Repeats of one complaint differ in their identifiers and numbers.
fn is_same(a: &Event, b: &Event) -> bool {
    fn words(event: &Event) -> impl Iterator<Item = &str> {
        let text = event.message.strip_prefix("(combined from similar events): ").unwrap_or(&event.message);
        text.split_ascii_whitespace().filter(|word| !word.contains(|it: char| it.is_ascii_digit())).take(40)
    }
    a.reason == b.reason && a.fact == b.fact && words(a).eq(words(b))
}
