"""Compares a script of definitions with a node's, and runs what it takes to bring them together."""

from tailrace.tools.applying.plan import apply

__all__ = ["apply"]
