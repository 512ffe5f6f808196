"""A tree and the catalog to a typed plan of stages, as plain versioned data."""
