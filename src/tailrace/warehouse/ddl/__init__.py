"""CREATE, ALTER, RENAME and DROP: checked first, then applied while ingestion holds still."""
