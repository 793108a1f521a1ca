//! The web page's files, which are built from `web/` and carried in the binary.

use axum::Router;
use axum::routing::get;

/// Whatever a cluster's text holds, the page runs only its own script and talks only to its own server.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("../../web/dist/index.html")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("../../web/dist/app.js")),
    ("/app.css", "text/css; charset=utf-8", include_str!("../../web/dist/app.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../../web/dist/icon.svg")),
];

pub fn serves(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}

pub fn router() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (path, content_type, text)| {
        let headers = [
            ("content-type", content_type),
            ("content-security-policy", POLICY),
            ("x-content-type-options", "nosniff"),
            ("cache-control", "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
