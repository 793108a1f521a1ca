//! Who gets in.

use std::os::unix::fs::PermissionsExt;

use crate::support::binary::{Server, Workspace};
use crate::support::objects::*;

const READ: &str = "0123456789abcdef-read";

fn equipped() -> Workspace {
    let (workspace, identity) = (Workspace::new(), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    workspace.write("cert", identity.cert.pem());
    workspace.write("key", identity.signing_key.serialize_pem());
    workspace.write("read", format!("{READ}\r\n"));
    workspace.write("append", "0123456789abcdef-append\n");
    workspace.write("wrong", "0123456789abcdef-wrong");
    workspace.write("short", "secret");
    workspace.write("w", lines(&[seen(0, "ADDED", &pod("p"))]));
    workspace
}

#[test]
fn off_loopback_it_does_not_start_without_a_token_and_tls() {
    let workspace = equipped();
    for (flags, complaint) in [
        ("--log-format text", "needs a token and TLS"),
        ("--read-token-file read", "needs a token and TLS"),
        ("--tls-cert cert --tls-key key --append-token-file append", "needs a token and TLS"),
        ("--tls-cert cert --tls-key key --read-token-file short", "at least 16 characters"),
        ("--tls-cert cert --tls-key key --read-token-file read --append-token-file read", "are the same"),
    ] {
        let run = workspace.run(&format!("serve --listen 0.0.0.0:0 {flags}"));
        assert!(run.status == 1 && run.err.contains(complaint), "{flags}: {}", run.err);
    }
    assert!(!workspace.path("store").exists());
}

#[test]
fn reading_and_appending_are_separate_rights() {
    let workspace = equipped();
    let flags = "--tls-cert cert --tls-key key --read-token-file read --append-token-file append";
    let server = Server::start(&mut workspace.command(&format!("serve --listen 127.0.0.1:0 {flags}")));
    let url = server.address.replace("127.0.0.1", "https://localhost");
    for (command, expected) in [
        ("import w --ca-file cert --token-file append", "1 new"),
        ("get pods -A --ca-file cert --token-file read", "Pending"),
        ("import w --ca-file cert --token-file read", "appending needs the append token"),
        ("get pods -A --ca-file cert --token-file append", "reading needs the read token"),
        ("get pods -A --ca-file cert --token-file wrong", "the token is wrong"),
        ("status --ca-file cert", "this server needs a token"),
        ("status --token-file read", "error: "),
    ] {
        let run = workspace.run(&format!("{command} --server {url}"));
        assert!((run.out + &run.err).contains(expected), "{command}: {}", run.err);
    }
    assert_eq!(workspace.ok("get pods -A -o name"), "pod/p\n", "the store's owner needs no token");
}

#[test]
fn a_token_guards_metrics_and_not_the_probes() {
    let workspace = equipped();
    let server = Server::start(&mut workspace.command("serve --listen 127.0.0.1:0 --read-token-file read"));
    assert!(server.get("/metrics", &[]).contains("401 Unauthorized"));
    assert!(server.get("/metrics", &[&format!("Authorization: Bearer {READ}")]).contains("kubetwin_records_total 0"));
    assert!(server.get("/readyz", &[]).contains("200 OK") && server.get("/livez", &[]).contains("200 OK"));
}

#[test]
fn behind_a_proxy_any_host_may_read_and_appending_still_needs_its_token() {
    let workspace = equipped();
    let server = Server::start(&mut workspace.command("serve --listen 127.0.0.1:0 --behind-proxy"));
    assert!(server.get("/metrics", &["Host: twin.example"]).contains("200 OK"));
    assert!(
        workspace
            .run(&format!("import w --server {}", server.address))
            .err
            .contains("appending needs the append token")
    );
}

#[test]
fn on_loopback_other_sites_pages_are_turned_away() {
    let workspace = Workspace::new();
    let server = workspace.serve();
    let own_origin = format!("Origin: http://{}", server.address);
    for (headers, status) in [
        (&["Host: localhost:1"][..], "200 OK"),
        (&["Host: [::1]"], "200 OK"),
        (&[&own_origin], "200 OK"),
        (&["Host: rebound.example"], "403 Forbidden"),
        (&["Host: localhost.example"], "403 Forbidden"),
        (&["Origin: https://other.example"], "403 Forbidden"),
        (&["Origin: http://127.0.0.1:1"], "403 Forbidden"),
        (&["Origin: null"], "403 Forbidden"),
    ] {
        assert!(server.get("/metrics", headers).contains(status), "{headers:?}");
    }
}

#[test]
fn a_store_is_private_to_its_owner() {
    let workspace = equipped();
    std::fs::create_dir(workspace.path("store")).unwrap();
    workspace.ok("import w");
    let _server = workspace.serve();
    let entries: Vec<_> = std::fs::read_dir(workspace.path("store")).unwrap().map(Result::unwrap).collect();
    assert!(entries.len() > 5);
    for entry in entries {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
    }
}
