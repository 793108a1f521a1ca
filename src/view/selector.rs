//! Label selectors, with the meaning that apimachinery's `labels` package gives them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::api::{LabelSelector, Metadata, Requirement};
use crate::error::Error;

pub type Labels = BTreeMap<String, String>;

pub static NO_LABELS: Labels = Labels::new();

/// Requirements that must all hold, sorted and without repeats. With none it selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Requirement>);

impl Requirement {
    pub fn new(key: &str, operator: &str, values: &[&str]) -> Self {
        Self { key: key.into(), operator: operator.into(), values: values.iter().map(|&value| value.into()).collect() }
    }

    /// `value` is that of the label or field with the requirement's key.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || match &self.values[..] {
            [bound] => Some((value?.parse::<i64>().ok()?, bound.parse::<i64>().ok()?)),
            _ => None,
        };
        match &*self.operator {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key).map(String::as_str))
    }
}

impl Selector {
    pub fn new(requirements: impl IntoIterator<Item = Requirement>) -> Self {
        let mut requirements: Vec<_> = requirements.into_iter().collect();
        requirements.iter_mut().for_each(|requirement| {
            requirement.values.sort();
            requirement.values.dedup();
        });
        requirements.sort_by(|a, b| (&a.key, &a.operator, &a.values).cmp(&(&b.key, &b.operator, &b.values)));
        requirements.dedup();
        Self(requirements)
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn selects(&self, metadata: Option<&Metadata>) -> bool {
        self.matches(metadata.map_or(&NO_LABELS, |metadata| &metadata.labels))
    }
}

impl LabelSelector {
    pub fn requirements(&self) -> impl Iterator<Item = Requirement> {
        let pairs = self.match_labels.iter().map(|(key, value)| Requirement::new(key, "In", &[value]));
        pairs.chain(self.match_expressions.iter().cloned())
    }
}

/// As `kubectl -l` takes it.
impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut in_list = false;
        let ends_term = |character| {
            in_list = (in_list || character == '(') && character != ')';
            character == ',' && !in_list
        };
        let requirements =
            text.split(ends_term).filter(|_| !text.trim().is_empty()).map(|term| parse_term(term.trim()));
        requirements.collect::<Option<Vec<_>>>().map(Self::new).ok_or_else(|| {
            Error::invalid(format!("{text:?} is not a label selector"))
                .advise("write it as in `app=web,tier in (a,b),!canary`")
        })
    }
}

fn parse_term(term: &str) -> Option<Requirement> {
    let is_word = |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it));
    let signs = [("!=", "NotIn"), ("==", "In"), ("=", "In"), (">", "Gt"), ("<", "Lt")];
    let (key, operator, values) =
        if let Some((head, list)) = term.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
            let (key, word) = head.trim_end().rsplit_once(' ')?;
            let operator = [("in", "In"), ("notin", "NotIn")].into_iter().find(|(known, _)| *known == word)?.1;
            (key, operator, list.split(',').map(str::trim).collect())
        } else if let Some(((key, value), operator)) =
            signs.iter().find_map(|(sign, operator)| Some((term.split_once(sign)?, operator)))
        {
            (key, *operator, vec![value.trim()])
        } else {
            term.strip_prefix('!').map_or((term, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new()))
        };
    let key = key.trim();
    (!key.is_empty() && is_word(key) && values.iter().all(|value| is_word(value)))
        .then(|| Requirement::new(key, operator, &values))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (number, Requirement { key, operator, values }) in self.0.iter().enumerate() {
            f.write_str(if number == 0 { "" } else { "," })?;
            match (&**operator, &values[..]) {
                ("In", [value]) => write!(f, "{key}={value}"),
                ("NotIn", [value]) => write!(f, "{key}!={value}"),
                ("Gt", [value]) => write!(f, "{key}>{value}"),
                ("Lt", [value]) => write!(f, "{key}<{value}"),
                ("Exists", _) => write!(f, "{key}"),
                ("DoesNotExist", _) => write!(f, "!{key}"),
                _ => write!(f, "{key} {} ({})", operator.to_lowercase(), values.join(",")),
            }?;
        }
        Ok(())
    }
}
