//! A pod's facts, sorted by container.

use super::life::{Cited, Life};
use super::slot::Slot;
use crate::api::{ContainerKind, PodDeclared};
use crate::event::{ContainerState, Topic, What};

static UNDECLARED: PodDeclared = PodDeclared {
    containers: Vec::new(),
    readiness_gates: Vec::new(),
    restart_policy: String::new(),
    host_network: false,
    runtime_class: String::new(),
    placement: None,
};

pub(super) fn reported_phase(life: &Life) -> Option<&str> {
    if let Some(What::Phase(phase)) = &life.get(Slot::Phase)?.fact.fact { Some(&phase.name) } else { None }
}

pub struct Pod<'a> {
    pub life: &'a Life,
    pub declared: &'a PodDeclared,
    pub containers: Vec<Container<'a>>,
    pub phase: &'a str,
    /// The kubelet withholds a terminal phase until the sandbox has stopped, but its conditions follow it at once.
    pub phase_due: &'a str,
}

pub struct Container<'a> {
    pub name: &'a str,
    pub kind: ContainerKind,
    pub has_readiness_probe: bool,
    pub has_startup_probe: bool,
    pub run: Option<&'a Cited>,
    pub readiness: Option<&'a Cited>,
    pub exit: Option<&'a Cited>,
}

impl<'a> Container<'a> {
    pub fn state(cited: Option<&Cited>) -> Option<ContainerState> {
        Some(cited?.container()?.state())
    }

    pub fn facts(&self) -> impl Iterator<Item = &'a Cited> + use<'a> {
        let exit = self.exit.filter(|_| self.exit_code().is_some());
        [self.run, self.readiness, exit].into_iter().flatten()
    }

    pub fn is_known(&self) -> bool {
        self.facts().next().is_some()
    }

    pub fn is_running(&self) -> bool {
        Self::state(self.run) == Some(ContainerState::Started) || self.readiness.is_some()
    }

    /// If it has exited and no new attempt is under way.
    pub fn exit_code(&self) -> Option<i32> {
        Some(self.exit.filter(|_| self.run.is_none() && self.readiness.is_none())?.container()?.exit_code)
    }

    pub fn is_started(&self) -> bool {
        Self::state(self.readiness)
            .map_or(self.is_running() && !self.has_startup_probe, |it| it != ContainerState::StartingUp)
    }

    pub fn is_ready(&self) -> bool {
        Self::state(self.readiness)
            .map_or(self.is_started() && !self.has_readiness_probe, |it| it == ContainerState::Ready)
    }

    pub fn is_init(&self) -> bool {
        matches!(self.kind, ContainerKind::Init | ContainerKind::Sidecar)
    }
}

impl<'a> Pod<'a> {
    pub fn new(life: &'a Life) -> Self {
        let declared = life.get(Slot::Declared).and_then(|cited| cited.fact.pod()).unwrap_or(&UNDECLARED);
        let container = |name: &'a str, kind, has_readiness_probe, has_startup_probe| Container {
            name,
            kind: if kind == ContainerKind::Unspecified { ContainerKind::Regular } else { kind },
            has_readiness_probe,
            has_startup_probe,
            run: None,
            readiness: None,
            exit: None,
        };
        let named = declared.containers.iter();
        let mut containers = Vec::from_iter(
            named.map(|it| container(&it.name, it.kind(), it.has_readiness_probe, it.has_startup_probe)),
        );
        for (cited, stated) in life.stated().iter().filter_map(|cited| Some((cited, cited.container()?))) {
            // A client may speak of containers that it never declared.
            if containers.iter().all(|it| it.name != stated.name) {
                containers.push(container(&stated.name, stated.kind(), false, false));
            }
            for it in containers.iter_mut().filter(|it| it.name == stated.name) {
                match Slot::of(&cited.fact) {
                    Slot::Run(_) => it.run = it.run.or(Some(cited)),
                    Slot::Readiness(_) => it.readiness = it.readiness.or(Some(cited)),
                    Slot::Exit(_) => it.exit = it.exit.or(Some(cited)),
                    _ => {}
                }
            }
        }
        containers.retain(|container| container.kind != ContainerKind::Ephemeral);
        let mut pod = Self { life, declared, containers, phase: "", phase_due: "" };
        let ending = if life.is_terminating() { "Never" } else { &declared.restart_policy };
        pod.phase = reported_phase(life).unwrap_or_else(|| pod.derive_phase(ending));
        pod.phase_due = if pod.is_terminal() { pod.phase } else { pod.derive_phase(&declared.restart_policy) };
        pod
    }

    pub fn of_kind(&self, kind: ContainerKind) -> impl Iterator<Item = &Container<'a>> + Clone {
        self.containers.iter().filter(move |container| container.kind == kind)
    }

    pub fn derive_phase(&self, restart_policy: &str) -> &'static str {
        let policy =
            if self.of_kind(ContainerKind::Sidecar).any(Container::is_running) { "Always" } else { restart_policy };
        let has_failed = |container: &Container| container.exit_code().is_some_and(|code| code != 0);
        let regular = self.of_kind(ContainerKind::Regular);
        let all = |test: fn(&Container) -> bool| regular.clone().next().is_some() && regular.clone().all(test);
        match policy {
            "Never" if self.of_kind(ContainerKind::Init).any(has_failed) => "Failed",
            "Never" | "OnFailure" if all(|container| container.exit_code() == Some(0)) => "Succeeded",
            "Never" if all(|container| container.exit_code().is_some()) => "Failed",
            _ if all(|container| container.is_running() || container.exit.is_some()) => "Running",
            _ => "Pending",
        }
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.phase, "Succeeded" | "Failed")
    }

    pub fn is_bound(&self) -> bool {
        !self.life.node_name().is_empty() || self.sign_of_kubelet().is_some()
    }

    pub fn sign_of_kubelet(&self) -> Option<&Cited> {
        let is_from_node =
            |cited: &&Cited| matches!(cited.fact.topic(), Topic::Sandbox | Topic::Network | Topic::Container);
        self.life.stated().iter().find(is_from_node)
    }
}
