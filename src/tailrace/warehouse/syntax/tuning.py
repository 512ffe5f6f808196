"""ByteHouse's settings for parts that Tailrace does not have. They are taken, and left out."""

from collections.abc import Iterable

from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree


def is_ignored(name: str) -> bool:
    return (
        name.startswith("ha_unique_") or name == "max_insert_wait_seconds_for_unique_table_leader"
    )


def notices(names: Iterable[str]) -> list[str]:
    ignored = sorted(set(filter(is_ignored, names)))
    return [f"ByteHouse's setting {name} has no effect here." for name in ignored]


def remove(tree: Tree) -> list[str]:
    """Takes them out of every SETTINGS clause, and gives their names."""
    removed: list[str] = []
    for clause in trees.find(tree, "SetQuery"):
        if names := list(filter(is_ignored, trees.settings_of(clause))):
            removed += names
            clause["changes"] = [c for c in clause["changes"] if c["name"] not in names]
    if not removed:
        return []
    for node in trees.walk(tree):
        for key in [key for key, value in node.items() if _is_empty_clause(value)]:
            del node[key]
    if commands := trees.children(tree.get("command_list")):
        commands[:] = [
            command
            for command in commands
            if command["command_type"] != "MODIFY_SETTING" or "settings_changes" in command
        ]
    return removed


def _is_empty_clause(value: object) -> bool:
    if not isinstance(value, dict) or value.get("type") != "SetQuery":
        return False
    return not any(map(value.get, ("changes", "default_settings", "query_parameters")))
