"""Named collections: settings for HaKafka tables, kept under a name. No statement shows them."""

from tailrace.errors import NotFound, Rejected, did_you_mean
from tailrace.warehouse.catalog.entries import CollectedSetting
from tailrace.warehouse.ddl.change import Change
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.syntax.trees import Tree


def settings_in(tree: Tree) -> dict[str, CollectedSetting]:
    """Those of a CREATE NAMED COLLECTION."""
    return {name: CollectedSetting(value, is_open) for name, value, is_open in tree["settings"]}


def define(context: Context, tree: Tree) -> Change:
    """One write does it all, so nothing is left to do."""
    entries, name = context.definitions.entries, tree["collection"]
    known = entries.collections.get(name)
    if tree["action"] == "drop":
        if known is None and not tree["optional"]:
            raise _unknown(context, name)
        entries.put_collection(name, None)
    elif known is None:
        entries.put_collection(name, settings_in(tree))
    # The same one again is no error, since a crash may have a command run twice.
    elif not tree["optional"] and known != settings_in(tree):
        raise Rejected(f"the named collection {name} already exists", hint="DROP it first")
    return Change()


def merged(context: Context, name: str, own: dict[str, SettingValue]) -> dict[str, SettingValue]:
    """A table's own settings over a collection's. The table keeps a copy."""
    if (collected := context.definitions.entries.collections.get(name)) is None:
        raise _unknown(context, name)
    for setting in sorted(own.keys() & collected.keys()):
        if not collected[setting].overridable:
            raise Rejected(f"{setting} is NOT OVERRIDABLE in the named collection {name}")
    return {setting: each.value for setting, each in collected.items()} | own


def _unknown(context: Context, name: str) -> NotFound:
    hint = did_you_mean(name, context.definitions.entries.collections)
    return NotFound(f"there is no named collection {name}", hint=hint)
