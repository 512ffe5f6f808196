"""ksqlDB's dialect as text: `parser` reads it into a tree, and `printer` writes it back."""
