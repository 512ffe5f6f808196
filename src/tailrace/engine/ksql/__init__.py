"""Statements of the ksqlDB dialect, with their answers in the shapes of its API."""
