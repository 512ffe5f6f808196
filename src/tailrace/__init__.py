"""Tailrace: a streaming SQL database for Kafka."""

__version__ = "0.1.0"
