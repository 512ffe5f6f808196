"""Bytes to rows and back."""

from tailrace.formats.codec import Codec, Failures, Side
from tailrace.formats.opening import open_codec
from tailrace.formats.properties import check_columns, features, make_format
from tailrace.formats.registry.interface import Registry, Schema, split_frame, subject_of
from tailrace.formats.registry.memory import MemoryRegistry
from tailrace.formats.windowed import join_window, split_window

__all__ = [
    "Codec",
    "Failures",
    "MemoryRegistry",
    "Registry",
    "Schema",
    "Side",
    "check_columns",
    "features",
    "join_window",
    "make_format",
    "open_codec",
    "split_frame",
    "split_window",
    "subject_of",
]
