"""A copy of a table's current rows on this node's disk, which pull queries read."""
