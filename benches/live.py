"""Compares the size of a store that is written a few records a commit with that of an imported one: live.py BINARY STREAM

Needs grpcio-tools.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from service import api, serving

RECORDS_PER_APPEND = 5
binary, stream = sys.argv[1], Path(sys.argv[2])
scratch = tempfile.TemporaryDirectory()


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
with serving(binary, live) as (_pid, _address, channel):
    list(channel.stream_stream("/kubetwin.v1.TwinService/Append")(appends()))
subprocess.run([binary, "import", stream, "--store", imported], stdout=subprocess.DEVNULL, check=True)
for store in live, imported:
    status = json.loads(subprocess.check_output([binary, "status", "--store", store, "-o", "json"]))
    size = sum(file.stat().st_size for file in store.rglob("*"))
    print(f"{store.name}: {size / int(status['records']):.1f} B a record, in {status['segments']} segments")
