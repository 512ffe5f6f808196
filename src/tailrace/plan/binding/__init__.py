"""Checks the types of a syntax tree's expressions, and makes typed expressions of them."""

from tailrace.plan.binding.binder import Binder, Scope
from tailrace.plan.binding.coercion import convert

__all__ = ["Binder", "Scope", "convert"]
