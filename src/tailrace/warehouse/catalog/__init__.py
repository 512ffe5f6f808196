"""What users have defined, and the objects in chDB that stand for it."""
