"""GROUP BY, with and without windows."""
