"""Decides what each message holds before ClickHouse sees it.

ClickHouse's parsers bend values that do not fit, and joined messages can hide each other's damage.
So a reader passes a message on untouched only when a cheap check shows that ClickHouse reads it
exactly. Any other message is parsed here, and is rewritten in a clean form or refused by name.
"""
