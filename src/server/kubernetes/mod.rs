//! A read-only Kubernetes API for a past moment, under `/at/TIME/` or `/clusters/NAME/at/TIME/`.

mod discovery;
mod form;
mod list;
mod query;
mod watch;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Method, StatusCode, header};
pub use query::Past;
use serde_json::json;

use self::query::{Query, Route};
use super::Door;
use super::streaming::{Calls, Outlet};
use crate::api::Gap;
use crate::error::{Error, ErrorKind, Result};
use crate::twin::{Fleet, Reading};

/// kubectl prints each as a line, and servers limit the size of a response's head.
const WARNINGS_MAX: usize = 5;

/// A piece of a response. The first one's gaps become warnings.
#[derive(Default)]
struct Part {
    gaps: Vec<Gap>,
    text: Vec<u8>,
}

pub(super) fn router(fleet: Arc<Fleet>, calls: Calls) -> Router {
    let handle = any(async move |request| respond(&fleet, calls, request).await.unwrap_or_else(refusal));
    Router::new().route("/at/{*rest}", handle.clone()).route("/clusters/{name}/at/{*rest}", handle)
}

/// Serves only this API. Never returns.
pub async fn serve_past(fleet: Arc<Fleet>, door: Door) {
    let (_running, stopped) = tokio::sync::watch::channel(false);
    let router = router(fleet.clone(), Calls::new(stopped.clone()));
    tokio::join!(door.serve(router, stopped), super::upkeep::refresh(&fleet));
}

async fn respond(fleet: &Fleet, calls: Calls, request: Request) -> Result<Response> {
    if request.method() != Method::GET {
        return Err(Error::new(ErrorKind::Denied, "this is a record of the past, and it cannot be changed"));
    }
    let accept = request.headers().get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let query = Query::parse(request.uri(), accept)?;
    let reading = fleet.one(&query.cluster)?.reading();
    let mut parts =
        calls.stream(tonic::Request::new(query), |query, outlet| answer(reading, query, outlet))?.into_inner();
    let Part { gaps, text } = parts.try_next().await?.unwrap_or_default();
    let texts = stream::iter([Ok(text)]).chain(parts.map_ok(|part| part.text)).map_ok(Bytes::from);
    let mut response = ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(texts)).into_response();
    for warning in gaps.iter().take(WARNINGS_MAX).filter_map(warning) {
        response.headers_mut().append(header::WARNING, warning);
    }
    Ok(response)
}

async fn answer(reading: Arc<Reading>, query: Query, mut outlet: Outlet<Part>) -> Result<()> {
    let Route::Objects(target) = query.route.clone() else {
        let document = outlet.compute(move || discovery::describe(&reading, &query)).await?;
        return outlet.send(Part { text: document.to_string().into_bytes(), ..Part::default() }).await;
    };
    if query.is_set("watch") {
        return watch::replay(reading, query, target, outlet).await;
    }
    let mut parts = Some(outlet.compute(move || list::get(&reading, &query, &target)).await?);
    while let Some(part) = outlet.pull(&mut parts).await? {
        outlet.send(part).await?;
    }
    Ok(())
}

fn warning(Gap { from, to, reason, .. }: &Gap) -> Option<HeaderValue> {
    let [from, to] = [from, to].map(|time| time.map_or("an unknown time".into(), |time| time.to_string()));
    let reason = reason.replace(|it: char| !matches!(it, ' '..='~') || matches!(it, '"' | '\\'), "?");
    HeaderValue::try_from(format!("299 - \"the record has a gap from {from} to {to}: {reason:.300}\"")).ok()
}

fn refusal(error: Error) -> Response {
    let (code, reason) = match error.kind {
        ErrorKind::Denied => (StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed"),
        ErrorKind::NotFound => (StatusCode::NOT_FOUND, "NotFound"),
        ErrorKind::Invalid | ErrorKind::OutOfRange | ErrorKind::Precondition => (StatusCode::BAD_REQUEST, "BadRequest"),
        ErrorKind::Exhausted => (StatusCode::TOO_MANY_REQUESTS, "TooManyRequests"),
        ErrorKind::Unavailable | ErrorKind::Closed => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
        ErrorKind::DataLoss | ErrorKind::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "InternalError"),
    };
    let message = error.message + &error.hint.map(|hint| format!("; {hint}")).unwrap_or_default();
    let status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "message": message, "reason": reason, "code": code.as_u16()});
    (code, [(header::CONTENT_TYPE, "application/json")], status.to_string()).into_response()
}
