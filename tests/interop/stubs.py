"""Generates stubs from the system's copy of gRPC's own protos (Debian's grpc-proto)."""

import importlib
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path("/usr/share/grpc-proto/grpc/testing")
ECHO_INITIAL = "x-grpc-test-echo-initial"
ECHO_TRAILING = "x-grpc-test-echo-trailing-bin"

with tempfile.TemporaryDirectory() as out:
    # Under their own paths the modules would be grpc.testing.*, inside grpcio's package.
    names = ["empty.proto", "messages.proto", "test.proto"]
    for name in names:
        text = (PROTOS / name).read_text().replace('import "grpc/testing/', 'import "')
        Path(out, name).write_text(text)
    if protoc.main(
        [
            "protoc",
            f"-I{out}",
            f"--python_out={out}",
            f"--grpc_python_out={out}",
            *names,
        ]
    ):
        sys.exit("protoc failed")
    sys.path.insert(0, out)
    empty, messages, services = map(
        importlib.import_module, ["empty_pb2", "messages_pb2", "test_pb2_grpc"]
    )


def zeros(size):
    return messages.Payload(body=bytes(size))
