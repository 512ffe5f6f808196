"""Shares some memory out. A user may have what the others leave, and at least an equal part."""


class Budget:
    def __init__(self, total: int) -> None:
        self._total = total
        self._used: dict[object, int] = {}

    def allowance(self, user: object, used: int) -> int:
        self._used[user] = used
        everybody = list(self._used.values())
        return max(self._total // len(everybody), self._total - sum(everybody) + used)

    def release(self, user: object) -> None:
        self._used.pop(user, None)
