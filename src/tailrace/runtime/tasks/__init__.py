"""Runs a query's stages against topics, exactly once. `session` has the loop."""
