"""Which functions a statement may call, directly or by passing their names."""

from collections.abc import Collection

from tailrace.errors import did_you_mean
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard import allowed
from tailrace.warehouse.guard.allowed import denied
from tailrace.warehouse.store import Connection
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree


class Functions:
    def __init__(self, connection: Connection) -> None:
        rows = connection.rows(
            "SELECT name, alias_to, replaceAll(categories, ' ', ''), is_aggregate, higher_order "
            "FROM system.functions WHERE origin = 'System'"
        )
        harmless = allowed.FUNCTIONS | {
            name for name, _, category, _, _ in rows if category in allowed.FUNCTION_CATEGORIES
        }
        self._spellings = [name for name, real, *_ in rows if (real or name) in harmless]
        self._allowed = {name.lower() for name in self._spellings} | allowed.SYNTAX_FUNCTIONS
        self._forbidden = {
            name.lower() for name, real, *_ in rows if (real or name) not in harmless
        }
        self._aggregates = {name.lower() for name, _, _, aggregate, _ in rows if aggregate}
        takers = {name for name, *_, higher_order in rows if higher_order}
        self._higher_order = {name.lower() for name, real, *_ in rows if (real or name) in takers}
        steady = connection.rows("SELECT lower(name) FROM system.functions WHERE deterministic")
        self.deterministic = {name for (name,) in steady}
        combinators = connection.rows("SELECT name FROM system.aggregate_function_combinators")
        self._combinators = sorted((name.lower() for (name,) in combinators), key=len)

    def is_aggregate(self, name: str) -> bool:
        candidates = {name.lower()} if len(name) < 200 else set()
        while candidates and not candidates & self._aggregates:
            candidates = {
                candidate.removesuffix(suffix)
                for candidate in candidates
                for suffix in self._combinators
                if candidate.endswith(suffix)
            }
        return bool(candidates)

    def check(self, name: str, defined: Collection[str]) -> None:
        """`defined` are the user's own: SQL functions, and names that may stand for lambdas."""
        if name.lower() in self._forbidden:
            raise denied(f"the function {name}")
        if (
            name.lower() not in self._allowed
            and name not in defined
            and not self.is_aggregate(name)
        ):
            hint = did_you_mean(name, [*self._spellings, *defined])
            raise failure("UNKNOWN_FUNCTION", f"Function {name} does not exist", hint=hint)

    def check_passed_names(self, tree: Tree, defined: Collection[str]) -> None:
        """`arrayMap(file, paths)` calls `file`, and the name may get there through an alias."""
        if not any(self._takes_a_name(call, defined) for call in trees.find(tree, "Function")):
            return
        for node in trees.find(tree, "Identifier"):
            if node["name"].lower() in self._forbidden:
                hint = "if it is a column, write its table's name in front"
                raise denied(f"the function {node['name']}", hint)

    def _takes_a_name(self, call: Tree, defined: Collection[str]) -> bool:
        operands = trees.arguments(call)
        if call["name"].lower() in self._higher_order:
            return len(operands) > 1 and operands[0]["type"] == "Identifier"
        return call["name"] in defined and call["name"].lower() not in self._allowed
