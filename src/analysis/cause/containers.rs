//! The trouble of a pod that has its sandbox.

use super::{Cause, FAULT, FOREVER, Trouble, WAIT};
use crate::analysis::words::{clipped, count};
use crate::api::ContainerKind;
use crate::event::{ContainerState, SandboxState, What};
use crate::time::{SECOND, Time};
use crate::view::pod::{Container, Pod};
use crate::view::{Cited, Complaint, Slot};

/// A container that keeps failing is ready during each short run, unless it has a readiness probe.
const SHORT_RUN_SECONDS: i64 = 30;
/// An exit this soon after a reason to stop the container is put down to that reason.
const STOP_SECONDS: i64 = 35;
const UNREADY_AGAIN: i64 = 30 * SECOND;

/// A reported failure in any container outranks a wait in another.
pub(super) fn trouble(pod: &Pod) -> Option<Trouble> {
    let troubles = pod.containers.iter().filter_map(|container| of_container(pod, container));
    troubles.min_by_key(|trouble| (trouble.patience, trouble.cause == Cause::Unknown))
}

fn of_container(pod: &Pod, container: &Container) -> Option<Trouble> {
    let (name, life) = (container.name, pod.life);
    let complaint = |state| life.complaints().all().filter(move |it| it.is_about(name, state));
    let sandbox_since = life.sandbox().and_then(|verdict| verdict.first.fact.at);
    let waiting = container.run.filter(|_| !container.is_running());
    let image = pod.declared.containers.iter().find(|it| it.name == name).map_or("", |it| &it.image);
    let pulling = |patience, says: String, check| Trouble {
        image: Some(image.into()),
        ..Trouble::new(Cause::ImagePull, patience, says, check)
    };
    let is_done = container.kind == ContainerKind::Init && container.exit_code() == Some(0);

    match waiting.map_or("", |waiting| &waiting.fact.reason) {
        _ if is_done => None,
        "ErrImagePull"
        | "ImagePullBackOff"
        | "InvalidImageName"
        | "ImageInspectError"
        | "ErrImageNeverPull"
        | "RegistryUnavailable" => {
            let telling = complaint(ContainerState::PullFailed).max_by_key(|it| it.last.fact.message.len());
            let message = &telling.map_or(waiting?, |it| &it.last).fact.message;
            let says =
                format!("cannot pull image {image}: {}", clipped(message.rsplit(": ").next().unwrap_or(message), 160));
            let trouble = pulling(FAULT, says, "Check the image's name and tag, and the pull credentials.")
                .since(sandbox_since)
                .citing(waiting);
            Some(telling.into_iter().fold(trouble, |trouble, it| trouble.complained(it, sandbox_since)))
        }
        reason @ ("CreateContainerConfigError"
        | "CreateContainerError"
        | "RunContainerError"
        | "PostStartHookError") => {
            let message = &waiting?.fact.message;
            let is_runtimes = reason != "CreateContainerConfigError"
                && ["deadline exceeded", "reserve container name"].iter().any(|it| message.contains(it));
            let says = format!("cannot start container {name}: {}", clipped(message, 200));
            let trouble = match is_runtimes {
                true => Trouble::new(
                    Cause::ContainerRuntime,
                    FAULT,
                    says,
                    "Check the node's load and disks, and read the runtime's log.",
                )
                .outside(),
                false => Trouble::new(
                    Cause::ContainerConfig,
                    FAULT,
                    says,
                    "Correct the container's spec, or create what it refers to.",
                ),
            };
            let first = complaint(ContainerState::Waiting)
                .filter(|it| it.last.fact.reason == "Failed")
                .filter_map(Complaint::since)
                .min();
            Some(trouble.since(first.max(sandbox_since)).citing(waiting))
        }
        _ if container.is_running() => restarting(pod, container).or_else(|| unready(pod, container)),
        _ if container.exit.is_some()
            && complaint(ContainerState::Pulling)
                .all(|it| it.last.fact.at < container.exit.and_then(|it| it.fact.at)) =>
        {
            restarting(pod, container)
        }
        _ => match complaint(ContainerState::Pulling).next_back() {
            Some(pull) => {
                let says = format!("has its sandbox, and is still pulling image {image}");
                Some(
                    pulling(WAIT, says, "Check the image's size and the registry's speed.")
                        .since(pull.last.fact.at)
                        .citing([&pull.last]),
                )
            }
            None => {
                let says = format!("has its sandbox, and container {name} has not started yet");
                Some(
                    Trouble::new(Cause::Unknown, WAIT, says, "Read the kubelet's log on the node.")
                        .since(sandbox_since)
                        .citing(waiting),
                )
            }
        },
    }
}

pub(super) fn sandbox_lost(lost: &Cited) -> Trouble {
    let says = "lost its sandbox, which stops its containers; that is not an application crash";
    let check = "If unrelated pods on the node lose theirs too, check that the kubelet and the runtime use the same cgroup driver.";
    Trouble::new(Cause::SandboxRecreated, FAULT, says, check).since(lost.fact.at).citing([lost]).outside()
}

/// Why a container that should be running stopped, if that still matters.
fn restarting(pod: &Pod, container: &Container) -> Option<Trouble> {
    let (name, exit) = (container.name, container.exit?);
    let (code, restarts) =
        (exit.container()?.exit_code, container.run.unwrap_or(exit).container()?.attempt.unwrap_or_default());
    let started = container.run.filter(|_| container.is_running()).and_then(|run| run.fact.at);
    let is_finished = code == 0
        && container.kind == ContainerKind::Regular
        && !matches!(&*pod.declared.restart_policy, "" | "Always");
    if is_finished || container.is_running() && restarts < 2 {
        return None;
    }
    let is_just_before = |it: &&Complaint| {
        it.last
            .fact
            .at
            .zip(exit.fact.at)
            .is_some_and(|(at, exit)| (-2..=STOP_SECONDS).contains(&(exit.seconds - at.seconds)))
    };
    let reasons = pod.life.complaints().all().filter(is_just_before);
    let lost = reasons
        .clone()
        .rfind(|it| matches!(&it.last.fact.fact, Some(What::Sandbox(it)) if it.state() == SandboxState::Lost));
    let killed = reasons.clone().rfind(|it| it.is_about(name, ContainerState::Stopping)).map(|it| &it.last);
    let backoff = pod
        .life
        .complaints()
        .all()
        .rfind(|it| it.is_about(name, ContainerState::Waiting) && it.last.fact.reason == "BackOff");
    let times =
        if restarts > 0 { format!(", and has been restarted {}", count(restarts, "time")) } else { String::new() };
    let trouble = match (lost, killed) {
        (Some(lost), _) => sandbox_lost(&lost.last),
        (_, Some(killed)) if killed.fact.message.contains("definition changed") => return None,
        _ if exit.fact.reason == "OOMKilled" => {
            let limit =
                pod.declared.containers.iter().find(|it| it.name == name).and_then(|it| it.limits.get("memory"));
            let limit =
                limit.map_or("it has no limit, so the node ran out".into(), |limit| format!("its limit is {limit}"));
            Trouble::new(
                Cause::OomKilled,
                0,
                format!("had container {name} killed for lack of memory ({limit}){times}"),
                "Compare its use with its limit.",
            )
        }
        (_, Some(killed)) => {
            let probe = reasons.clone().rfind(|it| it.is_about(name, ContainerState::ProbeFailed)).map(|it| &it.last);
            let which = if killed.fact.message.contains("startup") { "startup" } else { "liveness" };
            let says = format!("had container {name} killed by its {which} probe{times}");
            Trouble::new(Cause::ProbeFailed, FAULT, says, "Check the probe's timing against the container's log.")
                .citing([killed])
                .citing(probe)
        }
        // Restarts that all ended well, and were not held back, are updates or the container's own habit.
        _ if code == 0 && container.is_running() && backoff.is_none() => return None,
        _ => {
            let (says, check) = (
                format!("has container {name} exiting with code {code}{times}"),
                "Read its last log: `kubectl logs --previous`.",
            );
            Trouble::new(Cause::CrashLoop, if restarts >= 2 { 0 } else { UNREADY_AGAIN }, says, check).outside()
        }
    };
    let until = started.map(|started| Time::from_seconds(started.seconds + SHORT_RUN_SECONDS));
    // Once a run has lasted, only the container's readiness is left to explain.
    let is_settled =
        until.is_some() && !container.is_ready() && trouble.cause != Cause::ProbeFailed && unready_since(pod) > until;
    let looping = backoff
        .filter(|it| it.last.fact.at.zip(exit.fact.at).is_some_and(|(at, exit)| exit.seconds - at.seconds < 600));
    let since = looping.and_then(Complaint::since).into_iter().chain(exit.fact.at).min();
    (!is_settled).then(|| {
        Trouble { until: until.filter(|_| container.is_ready()), since, ..trouble }
            .citing([exit])
            .citing(looping.map(|it| &it.last))
    })
}

fn unready_since(pod: &Pod) -> Option<Time> {
    pod.life.condition("ContainersReady")?.fact.at
}

fn unready(pod: &Pod, container: &Container) -> Option<Trouble> {
    let (name, started) = (container.name, container.run.and_then(|run| run.fact.at));
    if container.kind == ContainerKind::Init {
        let says = format!("is still running its init container {name}");
        return Some(
            Trouble::new(Cause::InitRunning, WAIT, says, "Read that container's log.")
                .since(started)
                .citing(container.run),
        );
    } else if container.is_ready() {
        return None;
    }
    let failure = pod.life.complaints().since(started).find(|it| it.is_about(name, ContainerState::ProbeFailed));
    let (was_ready, probe) =
        (unready_since(pod) > started, if container.is_started() { "readiness" } else { "startup" });
    let output = failure
        .and_then(|it| it.last.fact.message.split_once(':'))
        .map(|(_, output)| clipped(output, 160))
        .filter(|it| !it.is_empty());
    let state = if was_ready { "no longer passes" } else { "has not passed" };
    let says = format!(
        "runs container {name}, which {state} its {probe} probe{}",
        output.map(|it| format!(": {it}")).unwrap_or_default()
    );
    let trouble = Trouble::new(
        Cause::ProbeFailed,
        if was_ready { UNREADY_AGAIN } else { WAIT },
        says,
        "Check what the probe tests, and the container's log.",
    );
    Some(
        trouble
            .since(started.max(unready_since(pod)))
            .citing(container.run)
            .citing(failure.map(|it| &it.last))
            .outside(),
    )
}

/// Why a finished pod failed.
pub(super) fn failure(pod: &Pod) -> Option<Trouble> {
    let phase = pod.life.get(Slot::Phase).filter(|_| pod.phase == "Failed");
    let failed = pod
        .containers
        .iter()
        .find(|container| container.exit_code().is_some_and(|code| code != 0))
        .filter(|_| pod.phase == "Failed");
    let trouble = match (phase.filter(|phase| !phase.fact.reason.is_empty()), failed) {
        (Some(phase), _) if phase.fact.reason == "DeadlineExceeded" => Trouble::new(
            Cause::ContainerFailed,
            FOREVER,
            "ran past its activeDeadlineSeconds",
            "Read its log, or raise the deadline.",
        ),
        (Some(phase), _) => {
            let says =
                format!("was turned away by its node ({}): {}", phase.fact.reason, clipped(&phase.fact.message, 200));
            Trouble::new(Cause::AdmissionRejected, 0, says, "Check what else was on the node then.")
        }
        (None, Some(container)) if container.exit?.fact.reason == "OOMKilled" => restarting(pod, container)?,
        (None, Some(container)) => {
            let says = format!("failed: container {} exited with code {}", container.name, container.exit_code()?);
            Trouble::new(Cause::ContainerFailed, FOREVER, says, "Read that container's log.").outside()
        }
        (None, None) => return None,
    };
    let exit = failed.and_then(|container| container.exit);
    Some(trouble.since(exit.and_then(|exit| exit.fact.at)).citing(exit).citing(phase))
}
