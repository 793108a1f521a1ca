//! Finds credentials inside free text: arguments, scripts, URLs and error messages.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use regex::bytes::{Regex, RegexSet};

const SECRET_WORD: &str = r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|auth|dsn|(?:api|access|account|app|client|encryption|license|master|private|secret|shared|sign|signing)[-_.]?key(?:[-_.]?id)?|connection[-_.]?string)";
const VALUE: &str = r#"(?:\\?"([^"\\]+)|'([^']+)|([^\s"'\\&;]+))"#;
/// What follows a flag is its value, unless it is another flag.
const FLAG_VALUE: &str = r#"(?:\\?"([^"\\]+)|'([^']+)|([^\s"'\\&;|-][^\s"'\\&;]*))"#;

/// In each pattern, the group that matched is the credential.
fn patterns() -> [String; 11] {
    let name = format!(r"{SECRET_WORD}(?:[-_.]?(?:value|data|hash|string|b64|base64|\d+))?");
    [
        format!(r"{name}={VALUE}"),
        format!(r"(?:^|[\s\x22'])--?[\w.-]*{name}[ \t]+{FLAG_VALUE}"),
        format!(r#"{name}\\?["']\s*:\s*\\?["']([^"'\\]+)"#),
        r"://[^/\s:@]*:([^/\s]+)@".to_owned(),
        r"\b[\w.-]+:([^/\s@:]+)@tcp\(".to_owned(),
        r#"(?:authorization|x-[\w-]*(?:key|token)|private-token|cookie):\s*(?:(?:bearer|basic|token)\s+)?([^\s"'\\]+)"#.to_owned(),
        r"\bbearer\s+([\w.~+/=-]{16,})".to_owned(),
        format!(r"\b(?:mysql|mariadb)\w*\s(?:[^|;&\n]*\s)?(?-i:-p){VALUE}"),
        format!(r"\b(?:(?:redis|valkey)-cli\s(?:[^|;&\n]*\s)?-a|(?:sshpass|mongo\w*|login)\s(?:[^|;&\n]*\s)?(?-i:-p))\s+{FLAG_VALUE}"),
        r#"(?:^|\s)(?:-u|--user)[\s=]+\\?["']?[^\s:"']+:([^\s"'\\]+)"#.to_owned(),
        r"(?-i:\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?:AKIA|ASIA)[A-Z0-9]{16}|(?:gh[pousr]_|github_pat_|glpat-|xox[abpr]-|sk-|[sr]k_live_)[\w-]{20,})|hooks\.slack\.com/services/([\w/]+)|PRIVATE KEY-----([^-]+))".to_owned(),
    ]
    .map(|pattern| format!("(?i-u){pattern}"))
}

static ANY: LazyLock<RegexSet> = LazyLock::new(|| RegexSet::new(patterns()).expect("valid patterns"));
static EACH: LazyLock<[Regex; 11]> =
    LazyLock::new(|| patterns().map(|pattern| Regex::new(&pattern).expect("a valid pattern")));
static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("(?i-u){SECRET_WORD}$")).expect("a valid pattern"));

thread_local! {
    static CLEAN: (RandomState, [Cell<u64>; 256]) = (RandomState::default(), [const { Cell::new(0) }; _]);
}

/// Whether a field of this name holds a credential itself, not the name or the path of one.
pub fn is_credential_name(name: &str) -> bool {
    NAME.is_match(name.as_bytes())
}

/// Where the credentials are, in order and without overlap.
pub fn find_credentials(text: &str) -> Vec<Range<usize>> {
    if is_clean(text) {
        return Vec::new();
    }
    let matches =
        ANY.matches(text.as_bytes()).into_iter().flat_map(|pattern| EACH[pattern].captures_iter(text.as_bytes()));
    let mut found: Vec<_> = matches
        .filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.range()))
        .filter(|range| text.get(range.clone()).is_some_and(|value| !is_harmless(value)))
        .collect();
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    found
}

/// Most messages come again: in the events beside the evidence, and in other objects.
fn is_clean(text: &str) -> bool {
    CLEAN.with(|(seed, known)| {
        let hash = seed.hash_one(text);
        let place = &known[hash as usize % known.len()];
        let is_clean = place.get() == hash || !ANY.is_match(text.as_bytes());
        is_clean.then(|| place.set(hash)).is_some()
    })
}

/// A switch, or a reference to a variable.
fn is_harmless(value: &str) -> bool {
    let variable = value.strip_prefix('$').map(|name| name.trim_matches(['(', ')', '{', '}']));
    let is_variable = variable.is_some_and(|name| name.bytes().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_')));
    is_variable || matches!(value, "true" | "false")
}
