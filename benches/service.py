"""A running server, and the messages of its API. Needs grpcio-tools."""

import contextlib
import importlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc


def compiled() -> Any:
    proto = Path(__file__).parent.parent / "proto"
    with tempfile.TemporaryDirectory() as folder:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto}", f"--python_out={folder}"]
        subprocess.run([*protoc, *proto.rglob("*.proto")], check=True)
        sys.path.append(folder)
        return importlib.import_module("kubetwin.v1.service_pb2")


api = compiled()


@contextlib.contextmanager
def serving(binary: str, store: Path) -> Iterator[tuple[int, str, grpc.Channel]]:
    """Gives its process ID, its address and a channel to it, and stops it cleanly."""
    with subprocess.Popen([binary, "serve", "--listen", "127.0.0.1:0", "--store", store], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr or [] if "Serving" in line).split("://")[1].strip()
            with grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]) as channel:
                yield server.pid, address, channel
        finally:
            server.terminate()
