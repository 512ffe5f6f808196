"""Bytes to rows and back.

`open_codec` gives the `Codec` for one `Side` of a topic. Before that, a statement's format is
built by `make_format`, and its columns are found by `infer_fields` and vetted by `check_columns`
and `check_schema`.
"""

from tailrace.formats.codec import Codec, Failures, Side
from tailrace.formats.flat import has_native_formats
from tailrace.formats.kafka import join_window, join_windows, split_window
from tailrace.formats.opening import open_codec, open_registry
from tailrace.formats.properties import check_columns, features, make_format
from tailrace.formats.registry.frames import split_frame
from tailrace.formats.registry.interface import Registry, Schema, subject_of
from tailrace.formats.registry.memory import MemoryRegistry
from tailrace.formats.schemas.subjects import check_schema, infer_fields, register_schema

__all__ = [
    "Codec",
    "Failures",
    "MemoryRegistry",
    "Registry",
    "Schema",
    "Side",
    "check_columns",
    "check_schema",
    "features",
    "has_native_formats",
    "infer_fields",
    "join_window",
    "join_windows",
    "make_format",
    "open_codec",
    "open_registry",
    "register_schema",
    "split_frame",
    "split_window",
    "subject_of",
]
