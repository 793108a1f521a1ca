"""A large steady cluster, made from the shapes of real objects in the test recording."""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Object = dict[str, Any]
REPLICAS = 30
ZONE = "topology.kubernetes.io/zone"
DUMP = Path(__file__).parent.parent / "tests/data/incidents/all.json.zst"
RECORDED: list[Object] = json.loads(subprocess.check_output(["zstd", "-dc", DUMP]))["items"]


def template(kind: str, prefix: str) -> str:
    found = next(it for it in RECORDED if it["kind"] == kind and it["metadata"]["name"].startswith(prefix))
    found["metadata"].pop("managedFields", None)
    return json.dumps(found)


NODE, POD = template("Node", "a1"), template("Pod", "catalog")


def node(number: int) -> Object:
    it, name = json.loads(NODE), f"node-{number}"
    labels = {"kubernetes.io/hostname": name, ZONE: f"zone-{number % 3}"}
    it["metadata"].update(name=name, uid=f"uid-{name}", labels=labels)
    it["status"]["allocatable"] = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    return it


def pod(number: int, nodes: int) -> Object:
    """Each workload has a zone constraint and requests of its own."""
    it, workload = json.loads(POD), number // REPLICAS
    app = f"app-{workload}"
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-abc", "controller": True}
    it["metadata"].update(
        name=f"{app}-abc-{number}",
        namespace=f"team-{workload % 200}",
        uid=f"uid-{number}",
        labels={"app": app, "pod-template-hash": "abc"},
        ownerReferences=[owner],
    )
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"}
    it["spec"].pop("nodeSelector", None)
    it["spec"].update(
        nodeName=f"node-{number % nodes}",
        topologySpreadConstraints=[{**spread, "labelSelector": {"matchLabels": {"app": app}}}],
    )
    it["spec"]["containers"][0]["resources"] = {"requests": {"cpu": f"{50 + workload % 200}m", "memory": "256Mi"}}
    return it


def objects(nodes: int, pods: int) -> Iterator[Object]:
    yield from map(node, range(nodes))
    yield from (pod(number, nodes) for number in range(pods))


def measured(command: list[Any]) -> tuple[float, float]:
    """Seconds and peak MB of a whole process. GNU time keeps this process's own memory out of it."""
    start = time.perf_counter()
    timed = ["/usr/bin/time", "-f", "%M", *command]
    done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.decode()[-400:])
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1000
