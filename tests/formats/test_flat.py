"""The C module gives what Python gives, for any schema, row and damage to a message."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from decimal import Decimal
from pathlib import Path
from random import Random
from types import MethodType

import pytest

from tailrace.formats import MemoryRegistry, Side, flat
from tailrace.formats.codec import REFUSED
from tailrace.formats.registry.interface import Schema
from tailrace.formats.schemas.languages import LANGUAGES
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    BYTES,
    DATE,
    DOUBLE,
    INTEGER,
    STRING,
    TIMESTAMP,
    DecimalType,
    Field,
    Format,
)

MONEY = DecimalType(6, 2)
INTEGERS = [0, 1, -1, 63, -64, 300, 2**31 - 1, -(2**31), 2**31, 2**40, 2**63 - 1, -(2**63), 2**63]
VALUES = {
    BOOLEAN: [True, False],
    INTEGER: INTEGERS[:9],
    BIGINT: INTEGERS,
    DATE: INTEGERS[:7],
    TIMESTAMP: INTEGERS[:11],
    DOUBLE: [0.0, -0.0, 1.5, -1e300, float("inf"), float("nan"), 3],
    STRING: ["", "A", "B", "\0", "größe", "\ud800", "x" * 200, "y" * 9000],
    BYTES: [b"", b"\0", b"\xff\x80", b"z" * 200],
    MONEY: [Decimal("0.00"), Decimal("-12.34")],
}
AVRO = [
    ("boolean", [BOOLEAN, STRING]),
    ("int", [INTEGER, BIGINT, DOUBLE, DATE]),
    ("long", [BIGINT, TIMESTAMP, STRING]),
    ("float", [DOUBLE]),
    ("double", [DOUBLE]),
    ("string", [STRING, BYTES]),
    ("bytes", [BYTES, STRING]),
    ({"type": "enum", "symbols": ["A", "B"]}, [STRING]),
    ({"type": "long", "logicalType": "timestamp-micros"}, [TIMESTAMP]),
    ({"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}, [MONEY]),
]
PROTOBUF = [
    ("bool", [BOOLEAN]),
    *[(name, [INTEGER, BIGINT, DOUBLE]) for name in ("int32", "sint32")],
    *[(name, [BIGINT, TIMESTAMP]) for name in ("int64", "sint64", "uint32", "uint64")],
    ("float", [DOUBLE]),
    ("double", [DOUBLE]),
    ("string", [STRING, BYTES]),
    ("bytes", [BYTES, STRING]),
    ("Letter", [STRING]),
]


def avro_schema(random, types):
    fields = []
    for number, type in enumerate(types):
        type = type | {"name": f"T{number}"} if isinstance(type, dict) else type
        type = random.choice([type, [type], ["null", type], [type, "null"]])
        fields.append({"name": f"f{number}", "type": type})
    return json.dumps({"type": "record", "name": "R", "fields": fields})


def protobuf_schema(random, types):
    numbers = random.sample([*range(1, 20), 2047, 2048, 500_000_000], len(types))
    fields = (
        f"{random.choice(['', 'optional'])} {type} f{place} = {numbers[place]};"
        for place, type in enumerate(types)
    )
    return f'syntax = "proto3"; message R {{ {" ".join(fields)} }} enum Letter {{ A = 0; B = 1; }}'


def outcome(function, argument):
    try:
        return repr(function(argument))
    except (*REFUSED, ValueError, OverflowError, IndexError) as error:
        return type(error), str(error)


def both(make):
    """With the module, and without it."""
    quick, module = make(), flat.module
    try:
        flat.module = None
        return quick, make()
    finally:
        flat.module = module


def damaged(random, data):
    at, byte = random.randint(5, len(data)), bytes([random.choice([0, 1, 2, 127, 128, 255])])
    noise = random.choice([b"", byte, byte * 9, random.randbytes(2), data[5:]])
    return data[:at] + noise + data[at + random.choice([0, 1, 1, 10_000]) :]


def check(kind, seed):
    """Returns how many of the reader and the writer the module took."""
    random, language = Random(seed), LANGUAGES[kind]
    chosen = random.choices(AVRO if kind == "AVRO" else PROTOBUF, k=random.randint(2, 5))
    text = (avro_schema if kind == "AVRO" else protobuf_schema)(random, [t for t, _ in chosen])
    schema = language.parse(Schema(kind, text), MemoryRegistry())

    def side(choose):
        fields = [Field(f"F{number}", choose(types)) for number, (_, types) in enumerate(chosen)]
        return random.sample(fields, len(fields))

    fields, declared = side(lambda types: types[0]), side(random.choice)[1:]
    declared += [Field("ABSENT", STRING)]
    columns = random.sample(range(len(declared)), random.randint(0, len(declared)))
    writers = both(lambda: language.writer(schema, Side("t", Format(kind), tuple(fields))))
    readers = both(
        lambda: language.reader(schema, Side("t", Format(kind), tuple(declared)), columns)
    )
    for _ in range(15):
        row = tuple(random.choice([None, *VALUES[field.type] * 2]) for field in fields)
        written = outcome(writers[1], row)
        assert outcome(writers[0], row) == written, (text, row)
        data = b"\0\0\0\0\1" + (writers[1](row) if isinstance(written, str) else b"\0")
        for message in data, *(damaged(random, data) for _ in range(6)):
            assert outcome(readers[0], message) == outcome(readers[1], message), (text, message)
    return sum(isinstance(quick, MethodType) for quick, _ in (writers, readers))


@pytest.mark.skipif(not flat.module and not os.environ.get("CI"), reason="it was not built")
@pytest.mark.parametrize("kind", ["AVRO", "PROTOBUF"])
def test_the_module_agrees_with_python(kind):
    seeds = range(int(os.environ.get("FUZZ_SEEDS", 150)))
    assert sum(check(kind, seed) for seed in seeds) > len(seeds)


@pytest.mark.soak
@pytest.mark.parametrize(
    "tests", ["formats/test_flat.py", "log/kafka/test_native.py", "runtime/test_key_map.py"]
)
def test_the_modules_pass_under_address_sanitizer(tests, tmp_path):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "src/tailrace", tmp_path / "tailrace")
    for source in tmp_path.rglob("*.c"):
        built = source.with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))
        flags = [
            "-shared",
            "-fPIC",
            "-g",
            "-O1",
            "-fsanitize=address,undefined",
            "-fno-sanitize-recover=all",
        ]
        include = f"-I{sysconfig.get_path('include')}"
        subprocess.run(["gcc", *flags, include, source, "-o", built], check=True)
    libraries = (
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "LD_PRELOAD": " ".join(libraries),
        # Python's own allocator would hide the bounds of small objects.
        "PYTHONMALLOC": "malloc",
        "ASAN_OPTIONS": "detect_leaks=0",
        "FUZZ_SEEDS": "3000",
        "CI": "true",
    }
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not soak", f"tests/{tests}"]
    subprocess.run(command, cwd=root, env=environment, check=True)
