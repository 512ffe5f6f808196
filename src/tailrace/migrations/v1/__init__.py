"""From version 1, which stored no physical plan and named state by its position in a query."""
