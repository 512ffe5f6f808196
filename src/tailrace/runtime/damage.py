"""Tells a RocksDB that must be rebuilt from one with a passing fault, such as a full disk."""


def is_damage(error: Exception) -> bool:
    """rocksdict raises nothing narrower than Exception, with RocksDB's own words."""
    text = str(error)
    return text.startswith("Corruption") or "No such file or directory" in text
