"""The data directory. Version 2 differs in its table caches, which are built again."""

import shutil
from pathlib import Path

import msgspec


def upgrade_directory(path: Path, manifest: bytes) -> bytes:
    """Returns the directory's manifest in the present format, for the caller to store."""
    fields = msgspec.json.decode(manifest, type=dict[str, object])
    if fields.get("version") != 1:
        return manifest
    # A cache of version 1 does not know in which partition each of its rows was.
    shutil.rmtree(path / "views", ignore_errors=True)
    return msgspec.json.encode(fields | {"version": 2})
