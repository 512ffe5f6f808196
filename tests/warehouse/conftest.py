from tests.support.warehouse import consumption, executor, sql, warehouse

__all__ = ["consumption", "executor", "sql", "warehouse"]
