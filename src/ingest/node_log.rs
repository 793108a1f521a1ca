//! What containerd's and the kubelet's logs say about sandboxes. Each line is read alone.

use std::sync::LazyLock;

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use regex::Regex;

use super::translate::sandbox_failure;
use crate::api::{Event, NewRecord, Sandbox, Subject};
use crate::event::{SandboxState, What, kinds};
use crate::time::Time;

pub const OTHER_LINES: &str = "log lines that name no pod's sandbox";
const QUOTED: &str = r#""((?:[^"\\]|\\.)*)""#;
/// A kubelet's clock may be this far ahead of the latest time that its log can have.
const AHEAD_SECONDS: i64 = 86_400;
const HALF_A_YEAR_SECONDS: i64 = 182 * 86_400;
const CUT_SHORT: &str = "the line is cut short; if a pager did that, use `journalctl --no-pager`";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static ANY_LINE: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    let line = r#"(?m)time="[^"]+" level=\w+ msg=|(^| )[IWEF]\d{4} [\d:.]+ +\d+ \S+\.go:\d+\]| (containerd|kubelet|k3s)\[\d+\]: |^-- (Logs begin|Journal begins|No entries)"#;
    regex::bytes::Regex::new(line).expect("a valid pattern")
});
static RUN_SANDBOX: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r#"time="([^"]+)" level=\w+ msg={QUOTED}(?: error={QUOTED})?"#)));
/// Some versions write the pod as `name:"web" uid:"..."`, and others as `&PodSandboxMetadata{Name:web,Uid:...}`.
static POD_FIELD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?i)\b(name|uid|namespace|attempt):(?:\\")?([\w.-]+)"#));
static KLOG_TIME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:(\d{4}-\S+) )?.*?\b[IWEF](\d\d)(\d\d) (\d\d:\d\d:\d\d\.\d+) "));
static SYNC_FAILED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r#""Error syncing pod, skipping" err={QUOTED} pod="([^/"]+)/([^"]+)" podUID="?([\w-]+)"#))
});
/// Before Kubernetes 1.21.
static OLD_SYNC_FAILED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"Error syncing pod \S+ \("([^_"]+)_([^("]+)\(([\w-]+)\)"\), skipping: (.*)"#));
static RUNTIME_TIME: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(r#"time="([^"]+)" level="#).expect("a valid pattern"));
static MOUNTED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"MountVolume.SetUp succeeded for volume \\"([^\\]+).* \(UID: \\"([\w-]+)\\"\) *" pod="([^/"]+)/([^"]+)""#)
});

pub fn is_log(head: &[u8]) -> bool {
    ANY_LINE.is_match(head)
}

/// Settles the year and the zone, which a kubelet leaves out.
#[derive(Clone, Copy)]
pub struct Clock {
    /// No line of the log is later than this.
    latest: Time,
    zone_seconds: i64,
}

impl Clock {
    pub fn until(latest: Time) -> Self {
        Self { latest, zone_seconds: 0 }
    }

    /// containerd writes both, so its first line in a text holds for the kubelet's around it.
    pub fn learn(&mut self, text: &[u8]) {
        let stamp = RUNTIME_TIME.captures(text).and_then(|it| Pieces::parse(it.get(1)?.as_bytes()).ok());
        if let Some((stamp, zone)) = stamp.and_then(|it| Some((it.clone(), it.to_numeric_offset()?))) {
            let seconds = zone.to_timestamp(stamp.date().to_datetime(stamp.time().unwrap_or_default()));
            let latest = seconds.map_or(self.latest, |it| Time::from_seconds(it.as_second() + HALF_A_YEAR_SECONDS));
            *self = Self { latest, zone_seconds: zone.seconds().into() };
        }
    }
}

/// `None` if the line is not about a sandbox.
pub fn remark(line: &str, clock: Clock) -> Result<Option<NewRecord>, &'static str> {
    if line.contains("RunPodSandbox for ") {
        let is_whole = !line.contains(r#" msg="RunPodSandbox for "#) || line.trim_end().ends_with('"');
        return Some(of_containerd(line)).filter(|it| it.is_some() || is_whole).ok_or(CUT_SHORT);
    }
    Ok(of_kubelet(line, clock))
}

fn of_kubelet(line: &str, clock: Clock) -> Option<NewRecord> {
    if line.contains("CreatePodSandboxError") {
        let (pod, error) = match SYNC_FAILED.captures(line).map(|it| it.extract().1) {
            Some([error, namespace, name, uid]) => ([namespace, name, uid], unquoted(error)),
            None => {
                let [name, namespace, uid, error] = OLD_SYNC_FAILED.captures(line)?.extract().1;
                ([namespace, name, uid], error.into())
            }
        };
        let detail = unquoted(error.split_once("CreatePodSandboxError: ")?.1);
        Some(about(klog_time(line, clock)?, pod, failure(detail.trim_end().trim_matches('"'), None)))
    } else if line.contains("MountVolume.SetUp succeeded") {
        let [volume, uid, namespace, name] = MOUNTED.captures(line)?.extract().1;
        let mounted =
            Event { message: format!("mounted {volume}"), ..What::sandbox(SandboxState::VolumesReady).at(None) };
        Some(about(klog_time(line, clock)?, [namespace, name, uid], mounted))
    } else {
        None
    }
}

fn of_containerd(line: &str) -> Option<NewRecord> {
    let parts = RUN_SANDBOX.captures(line)?;
    let (time, message) = (parts[1].parse().ok()?, parts.get(2)?.as_str());
    let field = |wanted: &str| {
        let mut fields = POD_FIELD.captures_iter(message).map(|it| it.extract().1);
        fields.find(|[name, _]| name.eq_ignore_ascii_case(wanted)).map(|[_, value]| value)
    };
    let attempt = Some(field("attempt").map_or(Ok(0), str::parse).ok()?);
    let step = |state: SandboxState| What::Sandbox(Sandbox { state: state.into(), attempt }).at(None);
    let event = match parts.get(3) {
        Some(error) => failure(&unquoted(error.as_str()), attempt),
        None if message.contains("returns sandbox id") => step(SandboxState::Ready),
        // The line was cut before its error.
        None if message.contains("failed") => return None,
        None => step(SandboxState::Creating),
    };
    Some(about(time, [field("namespace")?, field("name")?, field("uid")?], event))
}

fn failure(message: &str, attempt: Option<u32>) -> Event {
    let mut what = sandbox_failure(message);
    if let What::Sandbox(sandbox) = &mut what {
        sandbox.attempt = attempt;
    }
    Event { reason: "FailedCreatePodSandBox".into(), message: message.into(), warning: true, ..what.at(None) }
}

fn about(time: Time, [namespace, name, uid]: [&str; 3], event: Event) -> NewRecord {
    let subject = Subject { kind: kinds::POD.into(), namespace: namespace.into(), name: name.into(), uid: uid.into() };
    NewRecord { time: Some(time), subject: Some(subject), events: vec![event], remark: true, ..NewRecord::default() }
}

fn unquoted(text: &str) -> String {
    text.replace("\\\\", "\0").replace("\\\"", "\"").replace('\0', "\\")
}

/// The line's own clock has no year and no zone. `journalctl -o short-iso` puts a time with both before it.
fn klog_time(line: &str, clock: Clock) -> Option<Time> {
    let parts = KLOG_TIME.captures(line)?;
    let in_year = |year: i16| {
        let civil: DateTime = format!("{year}-{}-{}T{}", &parts[2], &parts[3], &parts[4]).parse().ok()?;
        Some(Time::from_nanos(civil.to_zoned(TimeZone::UTC).ok()?.timestamp().as_nanosecond().try_into().ok()?))
    };
    let stamp = parts.get(1).and_then(|it| it.as_str().parse::<jiff::Timestamp>().ok());
    let latest = stamp.map_or(clock.latest.seconds, |it| it.as_second()) + AHEAD_SECONDS;
    let year = Time::from_seconds(latest).timestamp().to_zoned(TimeZone::UTC).year();
    let own = (year - 4..=year).rev().filter_map(in_year).find(|time| time.seconds <= latest)?;
    // The two differ by the node's zone, which is a whole number of quarter hours.
    let zone = stamp.map_or(clock.zone_seconds, |it| (own.seconds - it.as_second() + 450).div_euclid(900) * 900);
    Some(Time { seconds: own.seconds - zone, ..own })
}
