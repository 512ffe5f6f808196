from tests.support.warehouse import sql, warehouse

__all__ = ["sql", "warehouse"]
