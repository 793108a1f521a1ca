"""Compares the size of a store that is written a few records a commit with that of an imported one: live.py BINARY STREAM

Needs grpcio-tools.
"""

import importlib
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

RECORDS_PER_APPEND = 5
binary, stream = sys.argv[1], Path(sys.argv[2])
scratch, proto = tempfile.TemporaryDirectory(), Path(__file__).parent.parent / "proto"
protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto}", f"--python_out={scratch.name}"]
subprocess.run([*protoc, *proto.rglob("*.proto")], check=True)
sys.path.append(scratch.name)
api: Any = importlib.import_module("kubetwin.v1.service_pb2")


def appends() -> Iterator[bytes]:
    with stream.open() as file:
        while lines := list(itertools.islice(file, RECORDS_PER_APPEND)):
            request = api.AppendRequest()
            for line in lines:
                # Leaves the object as it was written, which is also far quicker.
                head, _, rest = line.rstrip().partition(',"object":')
                frame = json.loads(head + "}")
                request.records.add(type=frame["type"], json=rest[:-1]).time.FromJsonString(frame["time"])
            yield request.SerializeToString()


live, imported = Path(scratch.name, "live"), Path(scratch.name, "imported")
with subprocess.Popen([binary, "serve", "--listen", "127.0.0.1:0", "--store", live], stderr=subprocess.PIPE, text=True) as server:
    try:
        address = next(line for line in server.stderr or [] if "Serving" in line).split("://")[1].strip()
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        list(channel.stream_stream("/kubetwin.v1.TwinService/Append")(appends()))
    finally:
        server.terminate()
subprocess.run([binary, "import", stream, "--store", imported], stdout=subprocess.DEVNULL, check=True)
for store in live, imported:
    status = json.loads(subprocess.check_output([binary, "status", "--store", store, "-o", "json"]))
    size = sum(file.stat().st_size for file in store.rglob("*"))
    print(f"{store.name}: {size / int(status['records']):.1f} B a record, in {status['segments']} segments")
