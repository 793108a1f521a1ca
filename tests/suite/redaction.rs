//! Invariant 7: no secret is stored.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::twin::{changes, objects, twin_of};
use crate::support::{masked, text};

const SECRET: &str = "hunter2";

fn stored(object: &Value) -> Value {
    let twin = twin_of(&[seen(0, "ADDED", object)]);
    let (stored, events) = (objects(&twin, text(&object["kind"]), None).remove(0), json!(changes(&twin, None, None)));
    assert!(!format!("{stored}{events}").contains(SECRET), "{stored}{events}");
    stored
}

fn running(container: Value) -> Value {
    with(pod("p"), json!({"spec": {"containers": [container]}}))
}

#[test]
fn env_values_and_probe_headers_become_digests_wherever_a_pod_spec_is() {
    let from_secret = json!({"name": "B", "valueFrom": {"secretKeyRef": {"key": "k", "name": "s"}}});
    let probe = json!({"httpGet": {"httpHeaders": [{"name": "X-Auth", "value": SECRET}], "path": "/ok"}});
    let spec =
        json!({"initContainers": [{"env": [{"name": "A", "value": SECRET}, from_secret], "livenessProbe": probe}]});
    let expected = spec.to_string().replace(SECRET, "#");
    let cron_job = with(
        object("batch/v1", "CronJob", "c"),
        json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": spec}}}}}),
    );
    assert_eq!(masked(&stored(&cron_job)["spec"]["jobTemplate"]["spec"]["template"]["spec"]), expected);
}

#[test]
fn credential_like_arguments_are_digested_and_the_rest_kept() {
    for arguments in [
        json!(["serve", "--password=hunter2", "--port=80"]),
        json!(["serve", "--db-password", "hunter2", "--verbose"]),
        json!(["-Dspring.datasource.password=hunter2"]),
        json!(["--api-key=hunter2", "--client-secret", "hunter2"]),
        json!(["redis-server", "--requirepass", "hunter2"]),
        json!(["redis-cli", "-h", "cache", "-a", "hunter2", "ping"]),
        json!(["mysqladmin", "ping", "-uroot", "-phunter2"]),
        json!(["--database=postgres://app:hunter2@db:5432/shop"]),
        json!(["sh", "-c", "export API_TOKEN=hunter2; exec app --port 80"]),
        json!(["sh", "-c", "app --token 'hunter2' && echo done"]),
        json!([
            "sh",
            "-c",
            "curl -u admin:hunter2 -H 'Authorization: Bearer hunter2' http://x/?access_token=hunter2&page=2"
        ]),
        json!(["--config={\"password\": \"hunter2\"}"]),
    ] {
        let stored = stored(&running(json!({"args": arguments})));
        assert_eq!(masked(&stored["spec"]["containers"][0]["args"]), arguments.to_string().replace(SECRET, "#"));
    }
    let with_odd_characters = stored(&running(json!({"args": ["--password=a b;hunter2", "--token", "c&d hunter2"]})));
    assert_eq!(masked(&with_odd_characters["spec"]["containers"][0]["args"]), r##"["--password=#","--token","#"]"##);
}

#[test]
fn arguments_that_only_point_at_credentials_stay() {
    let arguments = json!([
        "--token-file=/run/token",
        "--secret-name",
        "db",
        "--password=$(DB_PASSWORD)",
        "--auth=false",
        "--token",
        "--next",
        "-p",
        "8080"
    ]);
    assert_eq!(stored(&running(json!({"args": arguments})))["spec"]["containers"][0]["args"], arguments);
}

#[test]
fn secrets_and_config_maps_lose_their_contents() {
    for kind in ["Secret", "ConfigMap"] {
        let contents = json!({"data": {"a": SECRET}, "stringData": {"a": SECRET}, "binaryData": {"a": SECRET}});
        assert_eq!(stored(&with(object("v1", kind, "s"), contents)), object("v1", kind, "s"));
    }
    stored(&with(object("v1", "Secret", "s"), json!({"metadata": {"annotations": {"copy": SECRET}}})));
}

#[test]
fn copies_of_the_manifest_in_annotations_do_not_leak_it() {
    let copy = running(json!({"env": [{"name": "A", "value": SECRET}]})).to_string();
    let annotations =
        json!({"kubectl.kubernetes.io/last-applied-configuration": copy, "kapp.k14s.io/original": copy, "team": "web"});
    let stored = stored(&with(pod("p"), json!({"metadata": {"annotations": annotations}})));
    assert_eq!(masked(&stored["metadata"]["annotations"]), r##"{"kapp.k14s.io/original":"#","team":"web"}"##);
}

#[test]
fn custom_kinds_and_messages_are_searched_too() {
    let spec = json!({"adminPassword": SECRET, "env": {"A": SECRET}, "extraEnv": ["A=hunter2"], "secretName": "kept", "url": "amqp://a:hunter2@queue"});
    let stored_spec = &stored(&with(object("example.com/v1", "Database", "d"), json!({"spec": spec})))["spec"];
    assert_eq!(masked(stored_spec), spec.to_string().replace(SECRET, "#"));
    let timeout = "Liveness probe failed: command \"mysqladmin ping -phunter2\" timed out";
    assert_eq!(
        masked(&stored(&notice(&pod("p"), "Unhealthy", timeout, 0))["message"]),
        json!(timeout).to_string().replace(SECRET, "#")
    );
    let prose = "MountVolume.SetUp failed for volume \"token\" : failed to fetch token: secret \"db\" not found";
    assert_eq!(stored(&notice(&pod("p"), "FailedMount", prose, 0))["message"], prose);

    let twin =
        twin_of(&[stated(0, "p", json!([{"sandbox": {"state": "STATE_FAILED"}, "message": "password=hunter2"}]))]);
    assert_eq!(masked(&json!(changes(&twin, None, None)[0].summary)), r##""sandbox creation failed: password=#""##);
}

#[test]
fn a_digest_shows_change_names_its_key_and_is_not_digested_again() {
    let env = |values: &[&str]| {
        running(json!({"env": values.iter().map(|value| json!({"name": "A", "value": value})).collect::<Vec<_>>()}))
    };
    let digests = |pod: &Value| {
        crate::support::items(&pod["spec"]["containers"][0]["env"])
            .iter()
            .map(|it| text(&it["value"]).to_owned())
            .collect::<Vec<_>>()
    };
    let first = stored(&env(&[SECRET, SECRET, "other"]));
    let [a, same, other] = &digests(&first)[..] else { panic!() };
    assert!(a == same && a != other && a[..13] == other[..13]);
    assert_ne!(&digests(&stored(&env(&[SECRET])))[0], a, "another store has another key");
    assert_eq!(stored(&first), first);
}

#[test]
fn a_field_set_is_dropped_whatever_its_keys_hold_and_the_rest_is_kept_as_it_was() {
    let keys = ["f:name", r#"k:{"mountPath":"/a}"}"#, r#"k:{"path":"{{"}"#, r"f:c:\", "f:é\"", ".", "}]"];
    crate::support::for_each_seed(200, |seed| {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut fields = serde_json::json!({});
        for _ in 0..rng.usize(..30) {
            let key = format!(
                "{}{}",
                keys[rng.usize(..keys.len()).saturating_sub(rng.usize(..3))],
                "x".repeat(rng.usize(..9))
            );
            fields =
                if rng.bool() { serde_json::json!({key: fields}) } else { serde_json::json!({key: {}, "f:z": fields}) };
        }
        let mut pod = crate::support::objects::pod("web");
        pod["metadata"]["managedFields"] =
            serde_json::json!([{"apiVersion": "v1", "fieldsV1": fields, "manager": "kubelet"}]);
        let twin = crate::support::twin::twin_of(&[crate::support::objects::seen(0, "ADDED", &pod)]);
        pod["metadata"]["managedFields"][0].as_object_mut().unwrap().remove("fieldsV1");
        assert_eq!(crate::support::twin::objects(&twin, "pods", None), [pod]);
    });
}
