"""Scalar and table functions. Each file has a `family`, which the registry finds by itself."""
