"""Compares commands on two hours of history and on twenty: history.py BINARY [CHURN_OPTION ...]

What a question costs depends on how far its moment is from a checkpoint, so each is asked at evenly spread moments.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fleet

MOMENTS = 31
START, SPAN = datetime(2027, 1, 1, tzinfo=UTC), timedelta(minutes=10)
QUESTIONS = {
    "status": "status",
    "get, one pod": "get pod {pod} -n {namespace} --at {at} -o json",
    "get, one namespace": "get pods -n {namespace} --at {at} -o json",
    "get, all pods": "get pods -A --at {at} -o json",
    "conditions, all": "conditions -A --at {at}",
    "skew, all": "skew -A --at {at}",
    "why, a pod": "why {pod} -n {namespace} --at {at}",
    "fit, one pod": "fit {pod} -n {namespace} --at {at}",
    "incidents, span": "incidents --from {since} --to {at}",
    "startup, span": "startup -A --from {since} --to {at}",
    "diff, span": "diff --from {since} --to {at}",
    "replay, span": "replay --from {since} --to {at}",
    "export, span": "export --from {since} --to {at}",
}
binary, options = sys.argv[1], sys.argv[2:]


def subject(store: Path, hours: int, share: float) -> dict[str, str]:
    """A moment, and a pod that existed then. Large namespaces are picked more often."""
    at = START + SPAN + (timedelta(hours=hours) - SPAN) * share
    listing = [binary, "conditions", "-A", "--at", at.isoformat(), "--store", str(store), "-o", "json"]
    pods = json.loads(subprocess.check_output(listing))["pods"]
    pod = pods[int(len(pods) * share)]
    return {"at": at.isoformat(), "since": (at - SPAN).isoformat(), "pod": pod["name"], "namespace": pod["namespace"]}


with tempfile.TemporaryDirectory() as scratch:
    stores = {hours: Path(scratch, str(hours)) for hours in (2, 20)}
    for hours, store in stores.items():
        churn = [sys.executable, str(Path(__file__).parent / "churn.py"), "--hours", str(hours), *options]
        with subprocess.Popen(churn, stdout=subprocess.PIPE) as stream:
            subprocess.run([binary, "import", "-", "--store", store], stdin=stream.stdout, stdout=subprocess.DEVNULL, check=True)
    shares = [(number + 0.5) / MOMENTS for number in range(MOMENTS)]
    rounds = [[(store, subject(store, hours, share)) for hours, store in stores.items()] for share in shares]
    print(f"{'Medians':20}{'2 h':>9}{'20 h':>10}{'':7}{'2 h':>9}{'20 h':>8}")
    for row, words in QUESTIONS.items():
        pairs = [[fleet.measured([binary, *words.format(**about).split(), "--store", store]) for store, about in pair] for pair in rounds]
        (short, small), (long, large) = ([statistics.median(it) for it in zip(*side)] for side in zip(*pairs))
        print(f"{row:20}{short * 1000:6.1f} ms{long * 1000:7.1f} ms{long / short:6.2f}x{small:6.0f} MB{large:5.0f} MB{large / small:6.2f}x", flush=True)
