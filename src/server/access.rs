//! Who may do what. Every request passes `Access::check` before anything else sees it.

use std::net::IpAddr;
use std::path::Path;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderName, Request, StatusCode};
use subtle::ConstantTimeEq;
use tonic::Status;

use crate::error::{Error, Result};

const TOKEN_CHARACTERS_MIN: usize = 16;

/// Who has one right.
#[derive(Clone)]
pub enum Holders {
    Anyone,
    Token(String),
    Nobody,
}

#[derive(Clone)]
pub struct Access {
    pub read: Holders,
    pub append: Holders,
    /// A page on another site can give its own name a loopback address. Its requests then still
    /// carry that name.
    pub loopback_hosts_only: bool,
}

pub enum Refusal {
    Unknown(&'static str),
    Forbidden(&'static str),
}

pub fn read_token(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::from(error).about(path.display()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.len() < TOKEN_CHARACTERS_MIN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let problem = Error::invalid(format!("a token is one word of at least {TOKEN_CHARACTERS_MIN} characters"));
        return Err(problem.about(path.display()).advise("make one with `openssl rand -hex 32`"));
    }
    Ok(token.into())
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

impl Holders {
    fn include(&self, shown: Option<&str>) -> bool {
        match self {
            Self::Anyone => true,
            Self::Token(token) => shown.is_some_and(|shown| shown.as_bytes().ct_eq(token.as_bytes()).into()),
            Self::Nobody => false,
        }
    }
}

impl Access {
    pub fn check(&self, request: &Request<Body>) -> Result<(), Refusal> {
        let header = |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let authority = request.uri().authority().cloned().or_else(|| header(HOST)?.parse::<Authority>().ok());
        if self.loopback_hosts_only && !authority.as_ref().is_some_and(|it| is_loopback(it.host())) {
            return Err(Refusal::Forbidden("this server answers only to localhost"));
        }
        let is_own = |origin: &str| {
            origin.split_once("://").zip(authority.as_ref()).is_some_and(|((_, theirs), ours)| ours == theirs)
        };
        if !header(ORIGIN).is_none_or(is_own) {
            return Err(Refusal::Forbidden("this server does not answer other sites' pages"));
        }

        let shown = header(AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let [may_read, may_append] =
            [&self.read, &self.append].map(|holders| holders.include(shown.map(|(_, token)| token.trim())));
        let (is_allowed, lacking) = match request.uri().path() {
            "/livez" | "/readyz" | "/grpc.health.v1.Health/Check" => return Ok(()),
            // A browser cannot show a token before it has the page, which holds nothing of the cluster.
            path if super::page::serves(path) => return Ok(()),
            "/kubetwin.v1.TwinService/Append" | "/kubetwin.v1.TwinService/Import" => {
                (may_append, "appending needs the append token")
            }
            // A client that only appends still has to find the service.
            path if path == "/kubetwin.v1.TwinService/Status" || path.starts_with("/grpc.") => {
                (may_read || may_append, "")
            }
            _ => (may_read, "reading needs the read token"),
        };
        match (is_allowed, may_read || may_append) {
            (true, _) => Ok(()),
            (false, true) => Err(Refusal::Forbidden(lacking)),
            (false, false) => {
                Err(Refusal::Unknown(if shown.is_some() { "the token is wrong" } else { "this server needs a token" }))
            }
        }
    }
}

impl Refusal {
    pub fn answer(self, request: &Request<Body>) -> Response {
        let is_grpc =
            request.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
        match (self, is_grpc) {
            (Self::Unknown(why), true) => Status::unauthenticated(why).into_http(),
            (Self::Forbidden(why), true) => Status::permission_denied(why).into_http(),
            (Self::Unknown(why), false) => {
                (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")], why).into_response()
            }
            (Self::Forbidden(why), false) => (StatusCode::FORBIDDEN, why).into_response(),
        }
    }
}
