#!/usr/bin/env python3
"""Prints the timed watch stream of a large, busy cluster, one JSON record a line.

It is synthetic. Every record is a real one from tests/data/incidents with fresh names, IDs
and times, and each workload gets its own environment, image and labels. Each hour, half of the pods are
replaced; nodes report every five minutes; Events expire after an hour.
"""

import argparse
import heapq
import itertools
import json
import random
import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=500)
parser.add_argument("--pods", type=int, default=15_000)
parser.add_argument("--hours", type=float, default=2)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--start", default="2027-01-01T00:00:00Z")
args = parser.parse_args()
rng = random.Random(args.seed)
ZONES = ["zone-a", "zone-b", "zone-c"]
STAMP = re.compile(r'"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)Z"')
WORDS = [
    "cache", "queue", "auth", "index", "shard", "retry", "pool", "trace",
    "batch", "region", "token", "limit", "feature", "timeout", "host", "port",
]


def seconds(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def stamp(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at))


def hexes(n: int) -> str:
    return f"{rng.getrandbits(4 * n):0{n}x}"


def uid() -> str:
    h = hexes(32)
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-a{h[17:20]}-{h[20:]}"


def suffix(n: int) -> str:
    return "".join(rng.choices("bcdfghjklmnpqrstvwxz2456789", k=n))


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


# The real life of one Deployment pod: its revisions and its Events.
packed = Path(__file__).parent / "../tests/data/incidents/watch.jsonl.zst"
recording = [json.loads(line) for line in subprocess.check_output(["zstd", "-dc", packed]).splitlines()]
of_kind = lambda kind: [r for r in recording if r["object"]["kind"] == kind]
model = next(r["object"] for r in of_kind("Pod") if r["object"]["metadata"]["labels"].get("app") == "honoring" and "podIP" in r["object"]["status"])
MODEL = model["metadata"]
life = [r for r in recording if MODEL["uid"] in (r["object"]["metadata"]["uid"], r["object"].get("involvedObject", {}).get("uid"))]
BORN = seconds(life[0]["time"])
DOOMED = next(seconds(r["time"]) for r in life if "deletionTimestamp" in r["object"]["metadata"])
sandbox_failure = next(r for r in of_kind("Event") if "no IP addresses" in r["object"]["message"])
node_model = next(r["object"] for r in of_kind("Node") if r["object"]["metadata"]["name"] == "a1")


def timed(text: str) -> str:
    """Turns each timestamp into an offset from the pod's birth (b) or deletion (d)."""
    def offset(match: re.Match) -> str:
        at = seconds(match[1] + "Z")
        return f'"%(d{int(at) - int(DOOMED)})sZ"' if at >= int(DOOMED) else f'"%(b{max(0, int(at) - int(BORN))})sZ"'
    return STAMP.sub(offset, text)


def event_template(event: dict) -> str:
    event = json.loads(compact(event))
    event["metadata"].update(name="%(name)s.%(nanos)s", namespace="%(ns)s", uid="%(event)s", resourceVersion="%(rv)s")
    event["involvedObject"].update(name="%(name)s", namespace="%(ns)s", uid="%(uid)s", resourceVersion="%(seen)s")
    if "host" in event["source"]:
        event["source"]["host"] = event["reportingInstance"] = "%(node)s"
    if event["eventTime"]:
        event["eventTime"] = "%(micros)s"
    message = re.sub(r"\b[0-9a-f]{64}\b", "%(sandbox)s", event["message"]).replace("lab.test/app:1", "%(image)s")
    event["message"] = re.sub(r"assigned \S+ to \S+", "assigned %(ns)s/%(name)s to %(node)s", message)
    return STAMP.sub('"%(when)sZ"', compact(event))


EVENTS = {id(r): event_template(r["object"]) for r in [*life, sandbox_failure] if r["object"]["kind"] == "Event"}


class Workload:
    def __init__(self, number: int, replicas: int) -> None:
        self.name, self.ns = f"{rng.choice(WORDS)}-{rng.choice(WORDS)}-{number}", f"team-{number // 8}"
        self.image = f"registry.example/{self.ns}/{self.name}:{hexes(10)}"
        self.hash, self.replicas, self.zones = suffix(10), replicas, dict.fromkeys(ZONES, 0)
        env = [{"name": "_".join(rng.sample(WORDS, 3)).upper(), "value": rng.choice([str(rng.randrange(9000)), "true", f"{rng.choice(WORDS)}.{self.ns}.svc:8080", hexes(12)])} for _ in range(rng.randint(2, 25))]
        labels = {"app.kubernetes.io/version": hexes(7), "team": self.ns}
        swaps = {MODEL["name"]: "%(name)s", MODEL["uid"]: "%(uid)s", MODEL["ownerReferences"][0]["uid"]: uid(), MODEL["labels"]["pod-template-hash"]: self.hash,
                 "honoring": self.name, "lab.test/app:1": self.image, model["status"]["podIP"]: "%(ip)s", model["status"]["hostIP"]: "%(host)s",
                 model["spec"]["volumes"][0]["name"]: "kube-api-access-%(volume)s", model["status"]["containerStatuses"][0]["imageID"]: f"{self.image.split(':')[0]}@sha256:{hexes(64)}",
                 model["status"]["containerStatuses"][0]["containerID"]: "containerd://%(container)s"}
        self.suffixes: set[str] = set()
        spreads, self.revisions = rng.random() < 0.6, {}
        for record in life:
            if record["object"]["kind"] == "Pod":
                pod = json.loads(compact(record["object"]))
                pod["metadata"].update(namespace=self.ns, resourceVersion="%(rv)s")
                pod["metadata"]["labels"].update(labels)
                pod["spec"]["containers"][0]["env"] = env
                if "nodeName" in pod["spec"]:
                    pod["spec"]["nodeName"] = "%(node)s"
                if not spreads:
                    del pod["spec"]["topologySpreadConstraints"]
                text = compact(pod)
                for old, new in swaps.items():
                    text = text.replace(old, new)
                self.revisions[id(record)] = timed(text)


class Pod(dict):
    """The values of one pod's placeholders."""

    def __init__(self, workload: Workload, born: float) -> None:
        self.workload, self.born, self.doomed = workload, born, 0.0
        self.pace = 1 + rng.lognormvariate(0, 0.8)
        self.zone = min(rng.sample(ZONES, 3), key=workload.zones.__getitem__)
        workload.zones[self.zone] += 1
        node = rng.randrange(ZONES.index(self.zone), args.nodes, 3)
        # The API server lets no two pods share a name.
        while (own := suffix(5)) in workload.suffixes:
            pass
        workload.suffixes.add(own)
        self.update(name=f"{workload.name}-{workload.hash}-{own}", ns=workload.ns, image=workload.image, uid=uid(), container=hexes(64), volume=suffix(5),
                    node=f"node-{node}", host=f"172.20.{node >> 8}.{node & 255}", ip=f"10.{node >> 8}.{node & 255}.{rng.randrange(2, 255)}", seen="1")

    def __missing__(self, key: str) -> str:
        return stamp(self.born + int(key[1:]) * self.pace if key[0] == "b" else self.doomed + int(key[1:]))


queue: list[tuple] = []
order, versions = itertools.count(), itertools.count(1000)
START = seconds(args.start)
END = START + args.hours * 3600


def later(at: float, action, *values) -> None:
    if at < END:
        heapq.heappush(queue, (at, next(order), action, values))


def micros(at: float) -> str:
    return f"{stamp(at)}.{int(at % 1 * 1e6):06}Z"


def emit(at: float, kind: str, text: str) -> None:
    sys.stdout.write(f'{{"time":"{micros(at)}","type":"{kind}","object":{text}}}\n')


def play(at: float, pod: Pod, record: dict) -> None:
    pod["rv"] = next(versions)
    if record["object"]["kind"] == "Pod":
        pod["seen"] = pod["rv"]
        return emit(at, record["type"], pod.workload.revisions[id(record)] % pod)
    values = {**pod, "event": uid(), "nanos": f"{int(at * 1e9) - rng.randrange(10**7):x}", "when": stamp(at), "micros": micros(at - rng.random() / 50), "sandbox": hexes(64)}
    emit(at, "ADDED", EVENTS[id(record)] % values)
    later(at + 3600, lambda at: emit(at, "DELETED", EVENTS[id(record)] % {**values, "rv": next(versions)}))


def replace(at: float) -> None:
    """Deletes a running pod and starts its successor."""
    later(at + rng.expovariate(args.pods / 7200), replace)
    slot = rng.randrange(len(live))
    old = live[slot]
    if at < old.born + 600:
        return
    old.doomed = at
    old.workload.zones[old.zone] -= 1
    new = live[slot] = Pod(old.workload, at + rng.random() / 10)
    if rng.random() < 0.03:
        new.pace += 6
        later(new.born + 0.45 * new.pace, play, new, sandbox_failure)
    for record in life:
        real = seconds(record["time"])
        if real < DOOMED:
            later(new.born + (real - BORN) * new.pace + rng.random() / 1000, play, new, record)
        else:
            later(at + real - DOOMED + rng.random() / 1000, play, old, record)


def report(at: float, kind: str, text: str) -> None:
    emit(at, kind, text % {"rv": next(versions), "beat": stamp(at)})
    later(at + (rng.uniform(1, 300) if kind == "ADDED" else rng.uniform(300, 312)), report, "MODIFIED", text)


for number in range(args.nodes):
    node = json.loads(STAMP.sub(f'"{stamp(START - 86400)}Z"', compact(node_model)).replace('"a1"', f'"node-{number}"').replace("10.99.0.1", f"172.20.{number >> 8}.{number & 255}"))
    node["metadata"].update(uid=uid(), resourceVersion="%(rv)s")
    node["metadata"]["labels"]["topology.kubernetes.io/zone"] = ZONES[number % 3]
    node["status"]["nodeInfo"].update(machineID=hexes(32), systemUUID=uid(), bootID=uid())
    for condition in node["status"]["conditions"]:
        condition["lastHeartbeatTime"] = "%(beat)sZ"
    report(START, "ADDED", compact(node))

live: list[Pod] = []
running = next(r for r in life if r["object"] is model)
for number in itertools.count():
    if len(live) == args.pods:
        break
    workload = Workload(number, min(args.pods - len(live), 2000, int(3 * rng.paretovariate(0.9))))
    for _ in range(workload.replicas):
        live.append(pod := Pod(workload, START - rng.uniform(600, 80000)))
        pod["rv"] = pod["seen"] = next(versions)
        emit(START, "ADDED", workload.revisions[id(running)] % pod)

later(START + 1, replace)
while queue:
    at, _, action, values = heapq.heappop(queue)
    action(at, *values)
