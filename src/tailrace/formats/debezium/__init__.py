"""Debezium's change events: their envelope, and the logical types of their columns."""
