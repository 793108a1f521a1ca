//! What the web page is given to draw. `web/test` has the page itself.

use kubetwin::api::*;
use kubetwin::twin::{Tuning, Twin};
use kubetwin_storage::MemoryDisk;

use crate::support::objects::lines;
use crate::support::story::creating;
use crate::support::{json_lines, recorded, twin::twin_of};

#[test]
fn each_fault_of_the_recording_shows_as_its_stage() {
    let twin = twin_of(&json_lines(&recorded("watch.jsonl")));
    let lanes = twin.reading().lanes(GetLanesRequest::default()).unwrap();
    for (name, clock, stage) in [
        ("invoices", "13:20:40", "volumes"),
        ("invoices", "13:21:40", "ready"),
        ("invoices", "13:25:35", "not ready"),
        ("worker-6964ddc6d9-cdgv6", "13:22:40", "sandbox"),
        ("worker-6964ddc6d9-cdgv6", "13:24:40", ""),
        ("crawler", "13:22:40", "pulling"),
        ("snapshotter", "13:22:50", "terminating"),
        ("ignoring-5cbc6c8555-f2jjb", "13:23:49", "unscheduled"),
        ("c1", "13:23:49", "tainted"),
        ("b1", "13:25:35", "silent"),
    ] {
        let lane = lanes.pods.iter().chain(&lanes.nodes).find(|it| it.subject.as_ref().unwrap().name == name).unwrap();
        let at = format!("2027-01-02T{clock}Z").parse().ok();
        assert_eq!(lane.stages.iter().rfind(|it| it.start <= at).unwrap().state, stage, "{name} at {clock}");
    }
}

#[test]
fn the_pages_of_each_grouping_hold_every_pod_once() {
    let twin = Twin::open_for_writing(
        std::sync::Arc::new(MemoryDisk::default()),
        Tuning { block_bytes: 2000, ..Tuning::default() },
    )
    .unwrap();
    let pods: Vec<_> = (0..450).map(|it| creating(&format!("web-{it}"), &format!("n{}", it % 7), 10)).collect();
    twin.import(lines(&pods).as_bytes(), None).unwrap();
    for group_by in ["workload", "node", "zone"] {
        let (mut request, mut found) =
            (GetLanesRequest { group_by: group_by.into(), ..Default::default() }, Vec::new());
        for expected in [200, 200, 50] {
            let page = twin.reading().lanes(request.clone()).unwrap();
            assert_eq!((page.pods.len(), page.next.is_empty()), (expected, expected == 50));
            found.extend(page.pods.into_iter().map(|it| (it.group, it.subject.unwrap().name)));
            request.after = page.next;
        }
        assert!(found.is_sorted_by(|a, b| a < b), "{group_by}");
    }
}
