"""Bytes to rows and back."""

from tailrace.formats.codec import Codec, Failures, Side
from tailrace.formats.registry.interface import Registry, Schema, split_frame, subject_of
from tailrace.formats.windowed import join_window, split_window

__all__ = [
    "Codec",
    "Failures",
    "Registry",
    "Schema",
    "Side",
    "join_window",
    "split_frame",
    "split_window",
    "subject_of",
]
