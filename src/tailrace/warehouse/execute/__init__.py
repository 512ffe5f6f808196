"""Runs the statements that read or write rows."""
