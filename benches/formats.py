"""Times the import of each format at two sizes: formats.py BINARY [SMALL_MB LARGE_MB [FORMAT ...]]"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import fleet

binary, sizes = sys.argv[1], [int(it) for it in sys.argv[2:4] or ["100", "1000"]]
POD = fleet.pod(987654321, 10**10)
TEXT = json.dumps(POD, separators=(",", ":"))


def yaml(value: object, indent: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, it in value.items():
            nested = isinstance(it, dict | list) and it
            yield f"{indent}{key}:" + ("" if nested else f" {json.dumps(it)}")
            yield from yaml(it, indent + "  " * isinstance(it, dict)) if nested else []
    elif isinstance(value, list):
        for it in value:
            first, *rest = yaml(it, indent + "  ") if isinstance(it, dict) else [json.dumps(it)]
            yield from [f"{indent}- {first.lstrip()}", *rest]


AUDIT = (
    '{"kind":"Event","auditID":"a","stage":"ResponseComplete","stageTimestamp":"WHEN","verb":"update",'
    f'"responseStatus":{{"code":200}},"objectRef":{{"resource":"pods"}},"responseObject":{TEXT}}}'
)
GKE = f'{{"timestamp":"WHEN","protoPayload":{{"methodName":"pods.update","resourceName":"core/v1/pods","response":{TEXT}}}}}'
SANDBOX = "RunPodSandbox for &PodSandboxMetadata{Name:web-987654321,Uid:u987654321,Namespace:shop,Attempt:0,}"
NOISE = f'time="WHEN" level=info msg="StartContainer for \\"{"f" * 64}\\" returns successfully"\n'
# What comes first, for each pod, and last.
FORMATS = {
    "watch": ("", f'{{"time":"WHEN","type":"ADDED","object":{TEXT}}}\n', ""),
    "json-list": ('{"items": [\n', json.dumps(POD, indent=4) + ",\n", TEXT + '], "kind": "List"}'),
    "yaml-list": ("items:\n", "\n".join(yaml([POD], "")) + "\n", "kind: List\n"),
    "audit": ("", AUDIT + "\n", ""),
    "gke": ("", GKE + "\n", ""),
    "eks": ("", json.dumps({"message": AUDIT}) + "\n", ""),
    "containerd": ("", f'time="WHEN" level=info msg="{SANDBOX}"\n' + NOISE * 15, ""),
}
PACKERS = {"tar.gz": "tar c input | gzip -1 > packed", "zstd": "zstd -q input -o packed", "zip": "python3 -m zipfile -c packed input"}

for name in sys.argv[4:] or [*FORMATS, *PACKERS]:
    head, each, tail = FORMATS.get(name, FORMATS["json-list"])
    print(f"{name:11}", end="")
    for size in sizes:
        folder = Path(tempfile.mkdtemp())
        with open(folder / "input", "w") as file:
            file.write(head)
            for number in range(size * 10**6 // len(each)):
                when = datetime.fromtimestamp(1_798_900_000 + number / 50, UTC).isoformat()
                file.write(each.replace("987654321", str(number)).replace("WHEN", when))
            file.write(tail)
        subprocess.run(PACKERS.get(name, "mv input packed"), shell=True, cwd=folder, check=True)
        seconds, megabytes = fleet.measured([binary, "import", folder / "packed", "--store", folder / "store"])
        print(f"  {size:5} MB: {seconds:6.2f} s {int(megabytes):5} MB", end="", flush=True)
        shutil.rmtree(folder)
    print()
