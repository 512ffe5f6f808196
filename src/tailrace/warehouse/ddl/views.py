"""CREATE of whatever keeps a query: views, materialized views, dictionaries and functions."""

from dataclasses import replace
from itertools import chain
from uuid import uuid4

from msgspec import structs

from tailrace.errors import Rejected, Unsupported
from tailrace.warehouse.catalog import merges, unique
from tailrace.warehouse.catalog.definitions import leftmost_table, source_of
from tailrace.warehouse.catalog.entries import ViewEntry
from tailrace.warehouse.catalog.snapshot import (
    DistributedTable,
    KafkaTable,
    StreamInput,
    Table,
    View,
)
from tailrace.warehouse.ddl import tables
from tailrace.warehouse.ddl.change import Change, assign_id, check_shapes, shape_of
from tailrace.warehouse.execute import reading, streams, writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.guard.allowed import HA_ENGINES
from tailrace.warehouse.guard.sources import RESERVED_DATABASES
from tailrace.warehouse.names import STREAMS, TableName
from tailrace.warehouse.staging.graph import graph_below
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.references import Reference
from tailrace.warehouse.syntax.trees import Tree


def create_view(context: Context, tree: Tree) -> Change:
    check_shapes(context, {context.name: None})
    found = _qualified(context, tree["select"])
    written = trees.copy(tree)
    reading.resolve_lasting(context, tree["select"], found)
    entry = _entry(context, written, tree, [reference.name for reference in found])
    return Change(tree=tree, before=(assign_id(tree), entry))


def create_dictionary(context: Context, tree: Tree) -> Change:
    names: list[TableName] = []
    written, selects = trees.copy(tree), []
    # The guard has left the source as one QUERY, or none.
    for pair in trees.find(tree["dictionary"].get("source"), "Pair"):
        select = context.parser.parse(pair["second"]["value"]["value"])
        found = _qualified(context, select)
        reading.resolve_lasting(context, select, found)
        pair["second"] = trees.constant(context.parser.format(select))
        names += (reference.name for reference in found)
        selects.append(select)
    entry = _entry(context, written, tree, names)
    entry = structs.replace(entry, merges=_plain_merges(context, trees.listing(selects), names))
    return Change(tree=tree, before=(assign_id(tree), entry))


def create_function(context: Context, tree: Tree) -> Change:
    reading.resolve_lasting(context, tree, _qualified(context, tree))
    return Change(tree=tree)


def as_declared(context: Context, tree: Tree) -> Tree:
    """What the entry of a new view or dictionary would have as `declared`."""
    tree = trees.copy(tree)
    if tree.get("is_materialized_view"):
        _spell_out(context, tree)
    elif tree.get("is_ordinary_view"):
        _qualified(context, tree["select"])
    return tree


def _spell_out(context: Context, view: Tree) -> tuple[list[Reference], Tree]:
    """Gives the tables that a materialized view reads, and its TO."""
    if "refresh_strategy" not in view:
        _inline_source(view["select"])
    to = view.get("targets", {}).get("targets", [{}])[0]
    if to.get("table_name"):
        to["table_database"] = to.get("table_database") or context.database
    return _qualified(context, view["select"]), to


def create_materialized_view(context: Context, tree: Tree) -> Change:
    check_shapes(context, {context.name: None})
    found, to = _spell_out(context, tree)
    written = trees.copy(tree)
    id = assign_id(tree)
    target = _target(context, to, id)
    if tree.get("is_populate") and any(_is_unique(context, r.name) for r in found[:1]):
        raise Unsupported("POPULATE cannot read a unique table", hint="use INSERT ... SELECT")
    view = rewrite_select(context, tree["select"], found, id, target)
    used = [target.name, *(reference.name for reference in found)]
    entry = _entry(context, written, tree, used, view)
    return Change(tree=tree, before=(id, entry))


def create_refreshable_view(context: Context, tree: Tree) -> Change:
    """chDB runs it by itself, so its rows must not be meant for replicas or for other views."""
    check_shapes(context, {context.name: None})
    found, to = _spell_out(context, tree)
    written, id, catalog = trees.copy(tree), assign_id(tree), context.catalog
    target = _target(context, to, id)
    hint = "give it a MergeTree of its own"
    if target.path is not None or isinstance(target, DistributedTable):
        raise Unsupported("a refreshable view cannot fill an Ha* or Distributed table", hint=hint)
    for view in catalog.views.values():
        if target.name in (view.source, view.table):
            raise Rejected(f"the materialized view {view.name} uses {target.name}", hint=hint)
    reading.resolve_lasting(context, tree["select"], found)
    entry = _entry(context, written, tree, [reference.name for reference in found])
    return Change(tree=tree, before=(id, entry))


def modify_refreshable(context: Context, commands: list[Tree], view: Table) -> ViewEntry:
    """Rewrites the SELECT of an ALTER, and gives the view's new entry."""
    entry = context.definitions.entries.by_id[view.id]
    assert isinstance(entry, ViewEntry)
    written = context.parser.parse(entry.declared)
    for command in commands:
        if command["command_type"] == "MODIFY_QUERY":
            found = _qualified(context, command["select"])
            written["select"] = trees.copy(command["select"])
            reading.resolve_lasting(context, command["select"], found)
        elif command["command_type"] == "MODIFY_REFRESH":
            written["refresh_strategy"] = command["refresh"]
    used = [reference.name for reference in _qualified(context, written["select"])]
    return _entry(context, written, {}, used)


def modify_query(context: Context, command: Tree, view: View) -> ViewEntry:
    """Rewrites the SELECT of ALTER ... MODIFY QUERY, and gives the view's new entry."""
    select = command["select"]
    _inline_source(select)
    found = _qualified(context, select)
    read = next((r.name for r in found if r.identifier is leftmost_table(select)), None)
    stream = context.streams.find(read.name) if read and read.database == STREAMS else None
    if (stream and stream.name) != (view.stream and view.stream.name):
        hint = "drop the view and create it again"
        raise Unsupported("MODIFY QUERY cannot change which stream a view follows", hint=hint)
    entry = context.definitions.entries.by_id.get(view.id)
    declared = entry.declared if isinstance(entry, ViewEntry) else ""
    current = context.show_create.create(context.catalog.table(view.name))
    current = context.parser.parse(declared) if declared else current
    current = current or context.parser.parse(context.definitions.stored[view.name].statement)
    current.pop("columns_list", None)
    written = current | {"select": trees.copy(select)}
    # The old query runs on from its own stand-in until the new one takes its place.
    stand_in, target = uuid4().hex if stream else "", context.catalog.table(view.table)
    new = rewrite_select(context, select, found, view.id, target, stand_in)
    used = [view.table, *(reference.name for reference in found)]
    return structs.replace(_entry(context, written, {}, used, new), stand_in=stand_in)


def rewrite_select(
    context: Context,
    select: Tree,
    found: list[Reference],
    id: str,
    target: Table,
    stand_in: str = "",
) -> View:
    """Makes the SELECT one that chDB can run on each insert, and has ingestion approve it."""
    leftmost = leftmost_table(select)
    first = next((reference for reference in found if reference.identifier is leftmost), None)
    if first is None:
        raise Rejected("a materialized view must select FROM a table, whose inserts it then sees")
    from_source = [reference for reference in found if reference.name == first.name]
    reading.resolve_lasting(context, select, (r for r in found if r.name != first.name))
    stream = None
    if first.name.database == STREAMS:
        source, stream = _stand_in(context, select, from_source, stand_in or id, target)
    elif first.name.database in RESERVED_DATABASES:
        raise Unsupported(f"a materialized view cannot follow {first.name}")
    else:
        source = context.catalog.table(first.name)
    if isinstance(source, DistributedTable):
        hint = f"use {source.remote}, and create the view ON CLUSTER"
        raise Unsupported(f"a view cannot follow the Distributed table {source.name}", hint=hint)
    if isinstance(target, DistributedTable):
        writing.require_routing(context, target)
        graph_below(target.name, context.catalog)
    for name in {source.name, target.name} & {*chain(*context.catalog.refreshed.items())}:
        raise Unsupported(f"a refreshable view replaces the rows of {name}")
    for reference in from_source if source.unique else ():
        unique.read_inserts(reference.select)
    if source.name in context.catalog.downstream(target.name):
        raise Rejected(f"this view would feed {source.name} with its own inserts, without end")
    view = View(
        name=context.name,
        id=id,
        source=source.name,
        target=target.inlet or target.name,
        table=target.name,
        select=select,
        stream=stream,
    )
    catalog = context.catalog
    known = {**catalog.tables, source.name: source, target.name: target}
    views = {**catalog.views, view.name: view}
    context.consumption.validate_view(view, replace(catalog, tables=known, views=views))
    return view


def _inline_source(select: Tree) -> None:
    """A view follows its leftmost table, so a name from WITH in that place becomes its subquery."""
    while leftmost := leftmost_table(select):
        definitions = [
            (query, item)
            for query in trees.find(select, "SelectQuery")
            for item in trees.children(query.get("with"))
            if item["type"] == "WithElement" and [item["name"]] == trees.parts(leftmost)
        ]
        if len(definitions) != 1 or definitions[0][0].get("recursive_with"):
            return
        [(query, item)] = definitions
        if item.get("aliases"):
            raise Unsupported("a view's source cannot name its columns in WITH", hint="use AS")
        # Inside its own definition, the name means a real table.
        own = {id(node) for node in trees.walk(item)}
        for expression in trees.find(query, "TableExpression"):
            name = expression.get("database_and_table_name")
            if name and id(name) not in own and trees.parts(name) == [item["name"]]:
                alias = name.get("alias") or item["name"]
                expression["subquery"] = trees.subquery(trees.copy(*item["subquery"]["children"]))
                expression["subquery"]["alias"] = alias
                del expression["database_and_table_name"]
        trees.children(query["with"]).remove(item)
        if not trees.children(query["with"]):
            del query["with"]


def _target(context: Context, to: Tree, id: str) -> Table:
    if to.get("table_name"):
        table = context.catalog.table(TableName(to["table_database"], to["table_name"]))
        if isinstance(table, KafkaTable):
            raise Unsupported(f"{table.name} reads from Kafka, and a view cannot write to it")
        if table.engine == "MaterializedView":
            raise Rejected(f"{table.name} is a view", hint="name the table that it writes to")
        to["table_database"], to["table_name"] = table.inlet or table.name
        return table
    engine = to.get("inner_engine", {}).get("engine", {"name": "MergeTree"})
    if engine["name"] in HA_ENGINES:
        tables.make_ordinary(context, engine)
    elif engine["name"] in tables.TRANSLATED_ENGINES:
        hint = "create the table first, and name it with TO"
        raise Unsupported(f"a view cannot have {engine['name']} as its own engine", hint=hint)
    name = TableName(context.name.database, f".inner_id.{id}")
    return Table(name=name, id="", engine=engine["name"], all_columns=())


def _stand_in(
    context: Context, select: Tree, found: list[Reference], id: str, target: Table
) -> tuple[Table, StreamInput]:
    """Makes the hidden table that the view reads in place of a stream."""
    stream = streams.find_stream(context.streams, found[0].name.name)
    # A view's columns reach the target by name, so they take the target's spelling.
    wanted = [column.name for column in target.columns]
    names = [column.name for column in stream.columns]
    spelled = {name: streams.match_name(name, wanted) or name for name in names}
    if len(set(spelled.values())) < len(names):
        spelled = dict(zip(names, names, strict=True))
    for reference in found:
        streams.unify_qualifiers(select, reference)
    _respell_outputs(select, wanted)
    columns = streams.stand_in_columns(stream, spelled, select)
    name = source_of(id)
    columns += tables.virtual_columns({alike for n in names for alike in (n, n.lower())})
    context.run.connection.execute(f"CREATE TABLE {name.sql} ({', '.join(columns)}) ENGINE = Null")
    for reference in found:
        reference.point_at(*name)
    source = Table(
        name=name, id="", engine="Null", all_columns=context.definitions.columns_of(name)
    )
    return source, StreamInput(stream.name, spelled)


def _respell_outputs(select: Tree, wanted: list[str]) -> None:
    for item in trees.children(trees.find(select, "SelectQuery")[0]["select"]):
        if item["type"] == "Identifier" and "alias" not in item:
            last = trees.parts(item)[-1]
            if (name := streams.match_name(last, wanted)) and name != item["name"]:
                item["alias"] = name


def _is_unique(context: Context, name: TableName) -> bool:
    table = context.catalog.tables.get(name)
    return bool(table and (table.unique or merges.unique_target(context.catalog, table)))


def _qualified(context: Context, select: Tree) -> list[Reference]:
    found = reading.find_references(context, select)
    for reference in found:
        reference.qualify()
    return found


def _entry(
    context: Context, written: Tree, physical: Tree, used: list[TableName], view: View | None = None
) -> ViewEntry:
    rewritten = any(
        physical.get(key) != written.get(key) for key in ("select", "targets", "dictionary")
    )
    for clause in ("if_not_exists", "replace_view", "replace_table", "create_or_replace"):
        written[clause] = False
    tables = context.catalog.tables
    return ViewEntry(
        statement=context.parser.format(written) if rewritten else "",
        declared=context.parser.format(written),
        shapes=tuple((*name, shape_of(tables[name])) for name in used if name in tables),
        target=(view.table.database, view.table.name)
        if view and view.table != view.target
        else None,
        stream=view.stream if view else None,
        merges=_plain_merges(context, written, used),
    )


def _plain_merges(context: Context, query: Tree, used: list[TableName]) -> tuple[merges.Merge, ...]:
    catalog = context.catalog
    read = [merge for merge, _, _ in merges.calls(query, context.database)]
    read += (merges.Merge(*t.merges) for t in map(catalog.tables.get, used) if t and t.merges)
    plain = (merge for merge in read if not merges.reads_unique(catalog, merge))
    return tuple(inner for merge in plain for inner in merges.nested(catalog, merge))
