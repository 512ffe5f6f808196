"""Runs the statements of both dialects, for every front end."""
