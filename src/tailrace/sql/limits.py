"""The stated limits on a statement. Past any of them it is refused at once."""

MAX_STATEMENT_LENGTH = 1 << 20
"""Characters in one statement, after variables are substituted."""
MAX_NESTING = 50
"""Levels of expressions or types. A chain of AND, OR or arithmetic is one level."""
MAX_TYPE_PARTS = 10_000
MAX_COLUMNS = 2000
MAX_JOINS = 32
MAX_QUERY_NESTING = 16
MAX_SCANS = 64
"""How often a query reads streams and tables, with each use of a view or of WITH counted."""
MAX_WINDOWS_PER_RECORD = 100_000
MAX_DECIMAL_PRECISION = 1000
