"""What the formats with a written schema share: rules, subjects and framed messages."""
