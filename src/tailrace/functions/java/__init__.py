"""Java's numbers, date patterns and regular expressions, on which ksqlDB's results depend."""
