"""Turns typed expressions into Python source, to be inlined in a stage's loop."""

from tailrace.runtime.expressions.aggregates import AggregateWriter
from tailrace.runtime.expressions.compiled import compile_predicate, compile_row, evaluate
from tailrace.runtime.expressions.writer import ExpressionWriter

__all__ = ["AggregateWriter", "ExpressionWriter", "compile_predicate", "compile_row", "evaluate"]
