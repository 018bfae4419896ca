"""Writes the .bin files beside this one with Confluent's serializers.

It needs `pip install 'confluent-kafka[avro,protobuf,json]==2.16.2' grpcio-tools`.
"""

import importlib
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

import grpc_tools
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

HERE = Path(__file__).resolve().parent


def save(name, schema_id, serializer, value):
    """The id that the registry in memory gives is replaced by the one that the tests use."""
    framed = serializer(value, SerializationContext(name, MessageField.VALUE))
    (HERE / f"{name}.bin").write_bytes(framed[:1] + schema_id.to_bytes(4, "big") + framed[5:])


def compile_event_proto():
    well_known = Path(grpc_tools.__file__).parent / "_proto"
    with tempfile.TemporaryDirectory() as directory:
        includes = [f"-I{HERE}", f"-I{well_known}"]
        if protoc.main(["protoc", *includes, f"--python_out={directory}", "event.proto"]):
            sys.exit("cannot compile event.proto")
        sys.path.append(directory)
        return importlib.import_module("event_pb2")


def main():
    registry = SchemaRegistryClient.new_client({"url": "mock://"})

    sample = {
        "ok": True,
        "count": -(2**31),
        "ratio": 0.1,
        "reals": [1.0, -0.0, 1e21, 1.5e-7, float("inf")],
        "price": Decimal("-1.50"),
        "at": 1700000000000,
        "tag": b"\x01\xff",
        "state": "DONE",
        "extra": {"z": 2**63 - 1, "a": "\U0001f600\n", "m": None, "s": ("lab.State", "NEW")},
        "next": None,
    }
    save("sample", 3, AvroSerializer(registry, (HERE / "sample.avsc").read_text()), sample)

    detail = compile_event_proto().Event.Detail
    event = detail(
        seen_at={"seconds": 1700000000, "nanos": 5000000},
        retries={"value": 0},
        deltas=[-1, 2],
        flags={"a": True},
        blob=b"\xff",
    )
    save("event", 4, ProtobufSerializer(detail, registry), event)

    user = {"name": "Zoë", "age": 2**60}
    save("user", 5, JSONSerializer((HERE / "user.json").read_text(), registry), user)


if __name__ == "__main__":
    main()
