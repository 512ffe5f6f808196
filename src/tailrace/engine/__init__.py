"""The catalog and statements: the one door that every front end uses."""
