"""A query as stages, exchanges and state: what a command stores and a worker runs."""
