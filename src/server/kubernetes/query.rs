//! What a request's path and parameters ask for.

use std::collections::HashMap;
use std::fmt;

use http::Uri;

use crate::api::{GetObjectsRequest, Scope};
use crate::error::{Error, Result};
use crate::time::Time;
use crate::twin::check_speed;

/// A moment, and how fast a watch goes on from it. It is written as the prefix of the API's paths.
#[derive(Clone, Copy)]
pub struct Past {
    pub at: Time,
    /// 1 is real time, and 0 is no waiting.
    pub speed: f64,
}

impl fmt::Display for Past {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "/at/{}", self.at)?;
        if self.speed == 1.0 { Ok(()) } else { write!(f, "/speed/{}", self.speed) }
    }
}

#[derive(Clone)]
pub enum Route {
    Version,
    CoreVersions,
    Groups,
    /// Those of one `apiVersion`.
    Resources(String),
    Objects(Target),
}

#[derive(Clone)]
pub struct Target {
    pub api_version: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone)]
pub struct Query {
    pub cluster: String,
    pub past: Past,
    pub route: Route,
    pub wants_table: bool,
    parameters: HashMap<String, String>,
}

impl Query {
    pub fn parse(uri: &Uri, accept: &str) -> Result<Self> {
        let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
        let parts: Vec<_> = uri.path().split('/').filter(|part| !part.is_empty()).map(decode).collect();
        let parts: Vec<_> = parts.iter().map(|part| &**part).collect();
        let (cluster, parts) = match &parts[..] {
            ["clusters", name, rest @ ..] => (name.to_string(), rest),
            all => (String::new(), all),
        };
        let (time, speed, rest) = match parts {
            [_, time, "speed", speed, rest @ ..] => (*time, *speed, rest),
            [_, time, rest @ ..] => (*time, "1", rest),
            _ => ("", "1", &[][..]),
        };
        let at = time.parse().map_err(|_| Error::invalid("the time in the path is not in RFC 3339 form"))?;
        let past = Past { at, speed: check_speed(speed.parse().unwrap_or(f64::NAN))? };
        let parameters = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Ok(Self { cluster, past, route: route(rest)?, wants_table: accept.contains("as=Table"), parameters })
    }

    pub fn get(&self, parameter: &str) -> &str {
        self.parameters.get(parameter).map_or("", String::as_str)
    }

    pub fn is_set(&self, parameter: &str) -> bool {
        !["", "0", "false"].iter().any(|it| self.get(parameter).eq_ignore_ascii_case(it))
    }

    /// `None` if it is absent or 0.
    pub fn number(&self, parameter: &str) -> Result<Option<u64>> {
        let number = self.is_set(parameter).then(|| self.get(parameter).parse()).transpose();
        number.map_err(|_| Error::invalid(format!("{parameter} is not a whole number")))
    }

    pub fn objects(&self, kind: &str, target: &Target) -> GetObjectsRequest {
        let (namespace, name) = (target.namespace.clone(), target.name.clone());
        GetObjectsRequest {
            kind: kind.into(),
            scope: Some(Scope { namespace, name, label_selector: self.get("labelSelector").into() }),
            at: Some(self.past.at.into()),
            field_selector: self.get("fieldSelector").into(),
            after: None,
        }
    }
}

fn route(path: &[&str]) -> Result<Route> {
    let (api_version, rest) = match path {
        ["version"] => return Ok(Route::Version),
        ["api"] => return Ok(Route::CoreVersions),
        ["apis"] => return Ok(Route::Groups),
        ["api", version, rest @ ..] => (version.to_string(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return Err(Error::not_found("the record serves only discovery, get, list and watch")),
    };
    let (namespace, rest) = match rest {
        ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => (*namespace, rest),
        _ => ("", rest),
    };
    let (resource, name) = match rest {
        [] => return Ok(Route::Resources(api_version)),
        [resource] => (*resource, ""),
        [resource, name] | [resource, name, "status"] => (*resource, *name),
        [_, _, part, ..] => return Err(Error::not_found(format!("the record holds objects, and not their {part}"))),
    };
    Ok(Route::Objects(Target {
        api_version,
        resource: resource.into(),
        namespace: namespace.into(),
        name: name.into(),
    }))
}
