//! Writes an object without its secrets. This is the only way that evidence reaches the log.
//!
//! The rules go by field name at any depth, so they hold for pod templates inside any kind.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hash::Hash;
use std::ops::Range;

use foldhash::quality::FoldHasher;
use siphasher::sip::SipHasher24;

use super::memo::Memo;
use super::scrub::{find_credentials, is_credential_name};
use crate::event::kinds;
use crate::json::{Json, Verbatim, close, write_scalar, write_string};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const DIGEST_PREFIX: &str = "redacted-";
/// The prefix, four digits that name the key, a dash, and eight digits of keyed hash.
const DIGEST_LEN: usize = DIGEST_PREFIX.len() + 13;

thread_local! {
    static VARIABLES: RefCell<Memo<[u8]>> = RefCell::default();
}

#[derive(Clone)]
pub struct Redactor {
    hasher: SipHasher24,
    template: [u8; DIGEST_LEN],
}

/// How to treat a value, as decided by the field that holds it.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The object itself.
    Root,
    Plain,
    /// Every scalar in it is a secret.
    Secret,
    /// `env` or `httpHeaders`: a list of names and values, or a map.
    Variables,
    Variable,
    Arguments,
    Annotations,
    /// Free text, which may quote a credential.
    Text,
    Dropped,
}

struct Subject<'a> {
    kind: &'a str,
    /// Kubernetes' own kinds keep credentials in known places. In others, any field may hold one.
    is_custom: bool,
    verbatim: Verbatim<'a>,
    /// Where the names that have a rule stand in the parsed text.
    ruled: Vec<*const u8>,
}

impl<'a> Subject<'a> {
    /// The field as it was written, if nothing in it needs a look.
    #[inline]
    fn as_written(&self, key: &str, next_key: &str) -> Option<&'a [u8]> {
        let text = self.verbatim.field(key, next_key)?;
        let next_ruled = self.ruled.get(self.ruled.partition_point(|at| *at < key.as_ptr()));
        next_ruled.is_none_or(|at| *at >= next_key.as_ptr()).then_some(text)
    }
}

impl Redactor {
    pub fn new(key: &[u8; 16]) -> Self {
        let hasher = SipHasher24::new_with_key(key);
        // No UTF-8 text hashes to the same input, so this reveals no value's digest.
        let template = format!("{DIGEST_PREFIX}{:04x}-00000000", hasher.hash(b"\xffkey name") as u16);
        Self { hasher, template: template.as_bytes().try_into().expect("a digest's length") }
    }

    /// `missing` holds fields to add, for list items that come without their kind.
    pub fn write_object(
        &self,
        object: Json,
        kind: &str,
        missing: &[(&str, &str)],
        verbatim: Verbatim,
        out: &mut Vec<u8>,
    ) {
        out.push(b'{');
        for (key, value) in missing {
            write_string(key, out);
            out.push(b':');
            write_string(value, out);
            out.push(b',');
        }
        let is_custom = kinds::lookup(kind).is_none();
        let verbatim = if is_custom { Verbatim::default() } else { verbatim };
        let mut ruled = Vec::new();
        object.texts().filter(|text| has_rule(text)).for_each(|text| ruled.push(text.as_ptr()));
        self.write_fields(object, Rule::Root, &Subject { kind, is_custom, verbatim, ruled }, out);
    }

    /// The text, with each credential in it replaced by its digest.
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if text.is_empty() { text.into() } else { self.replace(text, find_credentials(text)) }
    }

    fn replace<'a>(&self, text: &'a str, secrets: Vec<Range<usize>>) -> Cow<'a, str> {
        if secrets.is_empty() {
            return text.into();
        }
        let (mut out, mut done) = (Vec::new(), 0);
        for secret in secrets {
            out.extend(text[done..secret.start].bytes());
            done = secret.end;
            out.extend(self.digest(&text[secret]));
        }
        out.extend(text[done..].bytes());
        String::from_utf8(out).expect("cut between characters").into()
    }

    fn digest(&self, value: &str) -> [u8; DIGEST_LEN] {
        if let Some(digest) = as_digest(value) {
            return digest;
        }
        let (mut digest, hash) = (self.template, self.hasher.hash(value.as_bytes()));
        for (place, digit) in digest[DIGEST_LEN - 8..].iter_mut().enumerate() {
            *digit = b"0123456789abcdef"[(hash >> (4 * place)) as usize & 15];
        }
        digest
    }

    fn write(&self, value: Json, rule: Rule, subject: &Subject, out: &mut Vec<u8>) {
        if value.is_object() {
            out.push(b'{');
            self.write_fields(value, rule, subject, out);
        } else if value.is_array() {
            out.push(b'[');
            if rule == Rule::Arguments && value.items().all(|item| !item.is_object() && !item.is_array()) {
                self.write_arguments(value, out);
            } else {
                for item in value.items() {
                    self.write(item, if rule == Rule::Variables { Rule::Variable } else { rule }, subject, out);
                    out.push(b',');
                }
            }
            close(b']', out);
        } else if rule == Rule::Plain {
            write_scalar(value, out);
        } else {
            self.write_sensitive(value, rule, out);
        }
    }

    fn write_fields(&self, object: Json, rule: Rule, subject: &Subject, out: &mut Vec<u8>) {
        let mut fields = object.fields().peekable();
        while let Some((key, value)) = fields.next() {
            let rule = field_rule(rule, key, value, subject);
            let next = fields.peek().filter(|_| rule == Rule::Plain);
            if let Some(text) = next.and_then(|(next_key, _)| subject.as_written(key, next_key)) {
                out.extend_from_slice(text);
            } else if rule != Rule::Dropped {
                write_string(key, out);
                out.push(b':');
                match rule == Rule::Variables && subject.verbatim.is_at_hand() {
                    true => self.write_variables(value, subject, out),
                    false => self.write(value, rule, subject, out),
                }
                out.push(b',');
            }
        }
        close(b'}', out);
    }

    /// They are long, and replicas have the same.
    fn write_variables(&self, variables: Json, &Subject { kind, is_custom, .. }: &Subject, out: &mut Vec<u8>) {
        let hash = |hasher: &mut FoldHasher| {
            (self.hasher.keys(), kind).hash(hasher);
            variables.hash_into(hasher);
        };
        let redact = || {
            let (subject, mut text) =
                (Subject { kind, is_custom, verbatim: Verbatim::default(), ruled: Vec::new() }, Vec::new());
            self.write(variables, Rule::Variables, &subject, &mut text);
            text.into()
        };
        out.extend_from_slice(&VARIABLES.with_borrow_mut(|memo| memo.get(hash, redact)));
    }

    fn write_sensitive(&self, value: Json, rule: Rule, out: &mut Vec<u8>) {
        let text = value.text();
        match (rule, text.split_once('=')) {
            _ if text.is_empty() => write_scalar(value, out),
            (Rule::Variable, Some((name, _))) => {
                let secret = name.len() + 1..text.len();
                write_string(&self.replace(&text, vec![secret]), out);
            }
            (Rule::Secret, _) => {
                out.push(b'"');
                out.extend(self.digest(&text));
                out.push(b'"');
            }
            _ if value.as_str().is_some() => write_string(&self.scrub(&text), out),
            _ => write_scalar(value, out),
        }
    }

    /// Searches the whole command line, because a flag and its value can be separate arguments.
    fn write_arguments(&self, arguments: Json, out: &mut Vec<u8>) {
        let words = arguments.strings();
        let mut secrets = find_credentials(&words.join(" ")).into_iter().peekable();
        let mut start = 0;
        for (word, argument) in words.iter().zip(arguments.items()) {
            let end = start + word.len();
            let mut inside: Vec<Range<usize>> = Vec::new();
            while let Some(secret) = secrets.peek().filter(|secret| secret.start < end) {
                inside.push(secret.start.saturating_sub(start)..secret.end.min(end).saturating_sub(start));
                if secret.end > end {
                    break;
                }
                secrets.next();
            }
            // No shell splits an argument, so a value that starts it or its flag runs to its end.
            let is_whole = |secret: &&Range<usize>| {
                secret.start == 0 || word.starts_with('-') && !word[..secret.start].contains([' ', '/', '"', '\''])
            };
            if let Some(secret) = inside.first().filter(is_whole) {
                let rest = secret.start..word.len();
                inside = vec![rest];
            }
            if inside.is_empty() {
                write_scalar(argument, out)
            } else {
                write_string(&self.replace(word, inside), out)
            }
            out.push(b',');
            start = end + 1;
        }
    }
}

/// In Kubernetes' own kinds, a part with none of these names in it is copied as it is.
const RULED: [&str; 10] = [
    "env",
    "httpHeaders",
    "command",
    "args",
    "annotations",
    "message",
    "note",
    "options",
    "volumeAttributes",
    "fieldsV1",
];

/// Asked of every string, so nearly all are turned away by their length and their ends alone.
#[inline(always)]
fn has_rule(text: &str) -> bool {
    const fn sketch(text: &[u8]) -> usize {
        if let [first, .., last] = text { (text.len() * 37 + *first as usize * 11 + *last as usize) % 1024 } else { 0 }
    }
    static MAY_BE: [bool; 1024] = {
        let (mut may_be, mut at) = ([false; 1024], 0);
        while at < RULED.len() {
            may_be[sketch(RULED[at].as_bytes())] = true;
            at += 1;
        }
        may_be
    };
    MAY_BE[sketch(text.as_bytes())] && RULED.contains(&text)
}

#[inline]
fn field_rule(parent: Rule, key: &str, value: Json, subject: &Subject) -> Rule {
    let holds_secrets = || matches!(subject.kind, "Secret" | "ConfigMap");
    match (parent, key) {
        (Rule::Secret, _) | (Rule::Variable, "value") => Rule::Secret,
        (Rule::Variables, _) => {
            if value.is_object() {
                Rule::Variable
            } else {
                Rule::Secret
            }
        }
        (Rule::Plain | Rule::Variable, _) if !has_rule(key) && !subject.is_custom => Rule::Plain,
        (Rule::Annotations, LAST_APPLIED) | (_, "fieldsV1") => Rule::Dropped,
        (Rule::Annotations, _) if subject.kind == "Secret" || is_credential_name(key) => Rule::Secret,
        (Rule::Annotations, _) if is_copy_of_object(value.str()) => Rule::Secret,
        (Rule::Annotations, _) => Rule::Text,
        (Rule::Root, "data" | "stringData" | "binaryData") if holds_secrets() => Rule::Dropped,
        (_, "env" | "httpHeaders") if value.as_str().is_none() => Rule::Variables,
        (_, "command" | "args") => Rule::Arguments,
        (_, "annotations") if value.is_object() && value.fields().all(|(key, _)| key == LAST_APPLIED) => Rule::Dropped,
        (_, "annotations") => Rule::Annotations,
        (_, "message" | "note") => Rule::Text,
        (_, "options") if value.is_object() => Rule::Annotations,
        (_, "volumeAttributes") => Rule::Annotations,
        _ if subject.is_custom => custom_field_rule(key, value),
        _ => Rule::Plain,
    }
}

fn custom_field_rule(key: &str, value: Json) -> Rule {
    let ends_with = |suffix: &str| {
        key.len() >= suffix.len() && key.as_bytes()[key.len() - suffix.len()..].eq_ignore_ascii_case(suffix.as_bytes())
    };
    if value.as_str().is_some() {
        if is_credential_name(key) { Rule::Secret } else { Rule::Text }
    } else if ["env", "envs", "envVars", "environment", "headers"].into_iter().any(ends_with) {
        Rule::Variables
    } else if ends_with("args") || ends_with("arguments") {
        Rule::Arguments
    } else if matches!(key, "data" | "stringData" | "binaryData")
        && value.fields().all(|(_, it)| it.as_str().is_some())
        && value.is_object()
    {
        Rule::Secret
    } else {
        Rule::Text
    }
}

/// Deployment tools other than kubectl also keep the applied manifest in an annotation.
fn is_copy_of_object(text: &str) -> bool {
    let embeds = ["\"env\"", "env:", "\"data\"", "data:", "stringData", "httpHeaders", "\"args\"", "\"command\""];
    // Base64 of a gzip and of a zip header.
    text.starts_with("H4sI") || text.starts_with("UEsDB") || embeds.iter().any(|part| text.contains(part))
}

fn as_digest(value: &str) -> Option<[u8; DIGEST_LEN]> {
    let digest = value.as_bytes().try_into().ok()?;
    let digits = value.strip_prefix(DIGEST_PREFIX)?.bytes().enumerate();
    digits.into_iter().all(|(at, byte)| if at == 4 { byte == b'-' } else { byte.is_ascii_hexdigit() }).then_some(digest)
}
