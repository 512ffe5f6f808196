from tests.support.ingestion import line, own_line, plant

__all__ = ["line", "own_line", "plant"]
