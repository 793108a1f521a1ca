"""Times every command and every call on one timed watch stream: wide.py BINARY STREAM [KEPT_STORE]

Commands are whole processes on a cold store. Calls go to a running server, and their replies are not decoded.
The stream's last records are held back, and appended while the last rows are measured. Needs grpcio-tools.
"""

import itertools
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import fleet
from google.protobuf import json_format
from service import api, serving

APPENDS_PER_SECOND, APPEND_SECONDS, RECORDS_PER_APPEND = 5000, 20, 50
binary, stream = sys.argv[1], Path(sys.argv[2])
scratch = tempfile.TemporaryDirectory()
store = Path(sys.argv[3] if sys.argv[3:] else f"{scratch.name}/store")
random.seed(1)


def ask(words: str) -> Any:
    return json.loads(subprocess.check_output([binary, *words.split(), "--store", store, "-o", "json"], stderr=subprocess.DEVNULL))


def run(words: str) -> None:
    subprocess.run([binary, *words.split(), "--store", store], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def fetch(url: str) -> None:
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def typical(work: Callable[[], object]) -> float:
    """The median of up to five runs, as many as fit in three seconds."""
    times = [seconds(work)]
    while len(times) < 5 and sum(times) < 3:
        times.append(seconds(work))
    return statistics.median(times)


def moment(share: float, later: int = 0) -> str:
    return (start + (end - start) * share + timedelta(seconds=later)).isoformat().replace("+00:00", "Z")


def caller(name: str, **fields: Any) -> Callable[[], object]:
    request = json_format.ParseDict(fields, getattr(api, f"{name}Request")()).SerializeToString()
    call = channel.unary_stream(f"/kubetwin.v1.TwinService/{name}")
    return lambda: sum(map(len, call(request)))


def megabytes() -> str:
    peak, now = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return f"{int(now) // 1000} MB, at most {int(peak) // 1000} MB"


with stream.open("rb") as file:
    total = sum(1 for _ in file)
    held = min(APPENDS_PER_SECOND * APPEND_SECONDS, total // 10)
    file.seek(0)
    size = sum(map(len, itertools.islice(file, total - held)))
    appends = []
    while lines := [json.loads(line) for line in itertools.islice(file, RECORDS_PER_APPEND)]:
        records = [{"time": it["time"], "type": it["type"], "json": json.dumps(it["object"])} for it in lines]
        appends.append(json_format.ParseDict({"records": records}, api.AppendRequest()).SerializeToString())
if not store.exists():
    took, peak = fleet.measured(["sh", "-c", 'head -c "$0" "$1" | "$2" import - --store "$3"', str(size), stream, binary, store])
    print(f"import of {total - held} records: {took:.2f} s, {int(peak)} MB")
status = ask("status")
start, end = (datetime.fromisoformat(status[it]) for it in ("from", "to"))
print(f"a record takes {int(status['segmentBytes']) / (total - held):.1f} B in the log, {int(status['checkpointBytes']) / (total - held):.1f} B in checkpoints")

share = next(it for it in (0.73, 0.85, 0.55, 1) if ask(f"skew -A --at {moment(it)}")["groups"])
at, since = moment(share), moment(share, -min(600, (end - start).seconds // 2))
group = max(ask(f"skew -A --at {at}")["groups"], key=lambda it: it["pods"])
namespace, workload, zone = group["namespace"], group["workload"], group["domains"][0]["name"]
pods = [it["name"] for it in ask(f"conditions -n {namespace} --at {at}")["pods"]]
one, every = {"namespace": namespace, "name": pods[0]}, {"namespace": namespace}
then, span = {"at": {"time": at}}, {"from": {"time": since}, "to": {"time": at}}
here, lately = f"-n {namespace} --at {at}", f"--from {since} --to {at}"
lost = [{"action": "ACTION_LOSE_ZONE", "target": zone}]
QUESTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "status": ("status", "Status", {}),
    "get, one pod": (f"get pod {pods[0]} {here} -o json", "GetObjects", {"kind": "pod", "scope": one, **then}),
    "get, one namespace": (f"get pods {here} -o json", "GetObjects", {"kind": "pod", "scope": every, **then}),
    "get, all pods": (f"get pods -A --at {at} -o json", "GetObjects", {"kind": "pod", **then}),
    "get, all pods as a table": (f"get pods -A --at {at}", "", {}),
    "get record": (f"get record {total // 2}", "GetRecord", {"seq": total // 2}),
    "conditions, all": (f"conditions -A --at {at}", "GetConditions", then),
    "skew, all": (f"skew -A --at {at}", "GetSkew", then),
    "skew, one, span": (f"skew {workload} {here} --from {since}", "GetSkew", {"scope": {**every, "name": workload}, "from": span["from"], **then}),
    "why, a pod": (f"why {pods[0]} {here}", "Why", {"scope": one, **then}),
    "timeline, a pod": (f"timeline {pods[0]} -n {namespace}", "GetTimeline", {"kind": "pod", "scope": one}),
    "lifecycle": (f"lifecycle -A --at {at}", "GetLifecycle", then),
    "fit, one pod": (f"fit {pods[0]} {here}", "GetFit", {"scope": one, **then}),
    "whatif, a zone lost": (f"whatif --lose-zone {zone} --at {at}", "WhatIf", {"alterations": lost, **then}),
    "incidents, span": (f"incidents {lately}", "GetIncidents", span),
    "report, span": (f"report {lately}", "GetReport", span),
    "startup, span": (f"startup -A {lately}", "GetStartup", span),
    "diff, span": (f"diff {lately}", "GetDiff", span),
    "replay, span": (f"replay {lately}", "Replay", span),
    "export, span": (f"export {lately}", "Export", span),
    "incidents, whole record": ("incidents", "GetIncidents", {}),
    "verify": ("verify", "Verify", {}),
    "page, overview": ("", "GetOverview", {}),
    "page, lanes": ("", "GetLanes", span),
    "page, map": ("", "GetMap", {"scope": {**every, "name": workload}, **then}),
}

# With no checkpoint, a question about the end folds every record of a pod or a node. An archive is not repaired afterwards.
bare = Path(scratch.name, "bare")
shutil.copytree(store, bare, ignore=shutil.ignore_patterns("checkpoints"))
(bare / "kubetwin-archive").touch()
took = typical(partial(fleet.measured, ["taskset", "-c", "0", binary, "conditions", "-A", "-l", "no=such", "--store", bare]))
print(f"replay on one core: {(int(status['kinds']['Pod']) + int(status['kinds']['Node'])) / took:,.0f} records a second")

served = Path(shutil.copytree(store, f"{scratch.name}/served"))
began = time.perf_counter()
with serving(binary, served) as (pid, address, channel):
    print(f"a server starts in {time.perf_counter() - began:.2f} s: {megabytes()}")
    print(f"{'':28}{'command':>11}{'call':>11}")
    for row, (command, call, fields) in QUESTIONS.items():
        cold = command and typical(partial(run, command))
        warm = call and typical(caller(call, **fields))
        print(f"{row:28}" + "".join(f"{it * 1000:8.1f} ms" if it else " " * 11 for it in (cold, warm)), flush=True)
    for row, path in {"one pod": f"namespaces/{namespace}/pods/{pods[0]}", "500 pods": "pods?limit=500"}.items():
        took = typical(partial(fetch, f"http://{address}/at/{at}/api/v1/{path}"))
        print(f"{'Kubernetes API, ' + row:39}{took * 1000:8.1f} ms")
    print(f"after these: {megabytes()}")

    def paced() -> Iterator[bytes]:
        began = time.perf_counter()
        for number, request in enumerate(appends):
            time.sleep(max(0, began + number * RECORDS_PER_APPEND / APPENDS_PER_SECOND - time.perf_counter()))
            yield request

    began, receipts = time.perf_counter(), channel.stream_stream("/kubetwin.v1.TwinService/Append")(paced())
    appended = ThreadPoolExecutor().submit(lambda: (list(receipts), time.perf_counter())[1])
    times: dict[str, list[float]] = {"one pod": [], "conditions": [], "skew": []}
    while not appended.done():
        for name in random.choices(pods, k=200):
            times["one pod"].append(seconds(caller("GetObjects", kind="pod", scope={**every, "name": name}, **then)))
        for row, call in (("conditions", "GetConditions"), ("skew", "GetSkew")):
            times[row].append(seconds(caller(call, at={"time": moment(random.uniform(0.1, 1))})))
    print(f"while it appends {held / (appended.result() - began):.0f} records a second: {megabytes()}")
    for row, taken in times.items():
        taken.sort()
        print(f"{row:28}{statistics.median(taken) * 1000:8.1f} ms; {taken[len(taken) * 99 // 100] * 1000:.1f} ms at p99 of {len(taken)}")
