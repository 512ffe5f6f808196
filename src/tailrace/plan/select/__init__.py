"""Turns a SELECT into steps, clause by clause, with ksqlDB's rules for keys and column names."""

from tailrace.plan.select.clauses import Purpose, plan_clauses
from tailrace.plan.select.projection import Item, Planned

__all__ = ["Item", "Planned", "Purpose", "plan_clauses"]
