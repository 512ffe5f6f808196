"""Turns what earlier releases stored into the present formats. No other package knows those.

Each folder takes one format version to the next. The engine calls these three as it starts.
"""

from tailrace.migrations.v1.commands import read_change, upgrade_queries
from tailrace.migrations.v1.directory import upgrade_directory

__all__ = ["read_change", "upgrade_directory", "upgrade_queries"]
