"""Turns a SELECT into steps, clause by clause, with ksqlDB's rules for keys and column names."""

from tailrace.plan.select.clauses import Planned, plan_clauses
from tailrace.plan.select.projection import Item

__all__ = ["Item", "Planned", "plan_clauses"]
