"""What each feed reads and writes, worked out from its table's settings and the catalogs."""
