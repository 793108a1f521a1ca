"""Records a large cluster from a mock API server, then asks about it: scale.py BINARY [NODES PODS]"""

import json
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import fleet

binary = sys.argv[1]
nodes, pods = map(int, sys.argv[2:] or ["5000", "150000"])
CHANGES, CHANGES_PER_SECOND, UNBOUND, PAGE = 2000, 200, 200, 500
frames: queue.Queue[bytes] = queue.Queue()


def listed(resource: str, number: int) -> fleet.Object:
    if resource == "nodes":
        return fleet.node(number)
    it = fleet.pod(number, nodes)
    if number % (pods // UNBOUND) == 0:
        del it["spec"]["nodeName"]
        it["status"] = {"phase": "Pending"}
    return it


class ApiServer(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlparse(self.path)
        query, resource = parse_qs(url.query), url.path.rsplit("/", 1)[1]
        sizes = {"nodes": nodes, "pods": pods}
        self.send_response(200 if resource in (*sizes, "v1", "kube-system") else 404)
        self.end_headers()
        body: fleet.Object = {}
        while "watch" in query:
            self.wfile.write((frames if resource == "pods" else queue.Queue()).get())
        if resource in sizes:
            start = int(query.get("continue", ["0"])[0])
            end = min(start + PAGE, sizes[resource])
            metadata = {"resourceVersion": "9000", "continue": str(end) if end < sizes[resource] else ""}
            body = {"metadata": metadata, "items": [listed(resource, number) for number in range(start, end)]}
        elif resource == "v1":
            body = {"resources": [{"name": it, "kind": it[:-1].title(), "namespaced": it == "pods"} for it in sizes]}
        elif resource == "kube-system":
            body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": resource, "uid": "mock"}}
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: object) -> None:
        pass


def memory(pid: int) -> str:
    peak, now = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return f"{int(now) // 1000} MB, at most {int(peak) // 1000} MB"


def latencies(ask: list[str]) -> list[float]:
    """From the mock's write to the line that a following client prints."""
    sent: dict[int, float] = {}

    def change() -> None:
        time.sleep(2)
        for number in range(CHANGES):
            it = listed("pods", number * 7 % pods)
            it["metadata"]["resourceVersion"] = str(10_000 + number)
            it["metadata"]["labels"]["change"] = f"change-{number}"
            sent[number] = time.perf_counter()
            frames.put(json.dumps({"type": "MODIFIED", "object": it}).encode() + b"\n")
            time.sleep(1 / CHANGES_PER_SECOND)

    now = json.loads(subprocess.check_output([*ask, "status", "-o", "json"]))["to"]
    follower = subprocess.Popen([*ask, "replay", "--follow", "--from", now, "-o", "json"], stdout=subprocess.PIPE)
    threading.Thread(target=change, daemon=True).start()
    taken: dict[int, float] = {}
    for line in follower.stdout or []:
        for number in map(int, re.findall(rb"change-(\d+)", line)):
            taken.setdefault(number, time.perf_counter() - sent[number])
        if len(taken) == CHANGES:
            break
    follower.kill()
    return sorted(taken.values())


with tempfile.TemporaryDirectory() as folder:
    server = ThreadingHTTPServer(("127.0.0.1", 0), ApiServer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    config = {
        "current-context": "mock",
        "clusters": [{"name": "mock", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
    }
    kubeconfig, log = Path(folder, "kubeconfig"), Path(folder, "log")
    kubeconfig.write_text(json.dumps(config))
    ask = [binary, "--store", f"{folder}/store"]
    began = time.perf_counter()
    recorder = subprocess.Popen(
        [*ask, "record", "--kubeconfig", kubeconfig, "--listen", "127.0.0.1:0"], stderr=log.open("w")
    )
    try:
        last = listed("pods", pods - 1)["metadata"]
        get_last = [*ask, "get", "pod", last["name"], "-n", last["namespace"]]
        while subprocess.run(get_last, capture_output=True, check=False).returncode:
            if recorder.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(1)
        print(f"{nodes} nodes and {pods} pods listed in {time.perf_counter() - began:.0f} s: {memory(recorder.pid)}")
        time.sleep(5)
        print(f"at rest: {memory(recorder.pid)}")
        taken = latencies(ask)
        middle, worst = taken[CHANGES // 2] * 1000, taken[CHANGES * 99 // 100] * 1000
        print(f"a change is visible after {middle:.1f} ms (p50), {worst:.1f} ms (p99): {memory(recorder.pid)}")
        one, took = listed("pods", 0)["metadata"], {}
        for name, question in {
            "why, a ready pod": f"why {last['name']} -n {last['namespace']}",
            "why, an unbound pod": f"why {one['name']} -n {one['namespace']}",
            "fit, one pod": f"fit {one['name']} -n {one['namespace']}",
            "fit, every unbound pod": "fit -A",
            "whatif, a zone lost": "whatif --lose-zone zone-0",
            "skew": "skew -A",
            "incidents": "incidents",
            "startup": "startup -A --by zone",
        }.items():
            took[name] = min(fleet.measured([*ask, *question.split()])[0] for _ in range(2))
            print(f"{name:24} {took[name]:7.3f} s   {memory(recorder.pid)}")
        each = (took["fit, every unbound pod"] - took["fit, one pod"]) / (UNBOUND - 1)
        print(f"fit, each further pod    {each * 1000:7.1f} ms")
    finally:
        recorder.kill()
