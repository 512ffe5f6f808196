"""A query as relational steps, with every name and type resolved."""
