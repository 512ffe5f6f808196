"""Turns a topic into a table: sample it, infer its columns, preview them, and create the objects."""
