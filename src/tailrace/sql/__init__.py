"""ksqlDB text to a typed tree and back."""
