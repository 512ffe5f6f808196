"""Turns a topic into a table: sampling, inference, a preview, and the three statements."""
