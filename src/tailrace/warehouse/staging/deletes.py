"""Which views see tombstones, and the deletes that keep a target equal to a view over a table."""

from tailrace.warehouse.catalog.snapshot import DELETE_FLAG
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

TOMBSTONE = "_tombstone"


def sees_tombstones(select: Tree) -> bool:
    """To any other view a tombstone would be a row of defaults that nobody wrote."""
    return TOMBSTONE in trees.names_in(select) or _deletes_by_key(select)


def without_stray_tombstones(select: Tree) -> Tree:
    """A view that does not name `_tombstone` keeps only the tombstones that it makes deletes."""
    if TOMBSTONE not in trees.names_in(select):
        [query] = trees.find(select, "SelectQuery")
        live = trees.call("not", trees.identifier(TOMBSTONE))
        flagged = trees.call("notEquals", trees.identifier(DELETE_FLAG), trees.constant(0))
        trees.add_condition(query, trees.call("or", live, flagged))
    return select


def _deletes_by_key(select: Tree) -> bool:
    queries = trees.find(select, "SelectQuery")
    return (
        len(queries) == 1
        and {"_key", "_content"} <= trees.names_in(select)
        and any(item.get("alias") == DELETE_FLAG for item in trees.children(queries[0]["select"]))
    )


def only_tombstones(select: Tree) -> Tree:
    trees.find(select, "SelectQuery")[0]["where"] = trees.identifier(TOMBSTONE)
    return select


def only_filtered_out(select: Tree) -> Tree | None:
    """The rows that the view's WHERE turns away, if it has one."""
    query = trees.find(select, "SelectQuery")[0]
    if not query.get("where"):
        return None
    query["where"] = trees.call("not", trees.call("ifNull", query["where"], trees.constant(0)))
    return select
