"""CREATE TABLE: translates HaKafka, Distributed and Ha* engines into ones that chDB can hold."""

from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.errors import Rejected, Unsupported, did_you_mean
from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.definitions import DRAFT, MACRO
from tailrace.warehouse.catalog.entries import DistributedEntry, HaEntry, KafkaEntry, UniqueEntry
from tailrace.warehouse.catalog.snapshot import (
    DELETE_FLAG,
    INTERNAL_PREFIX,
    VIRTUAL_COLUMNS,
    DistributedTable,
    KafkaTable,
    Table,
    TableColumn,
)
from tailrace.warehouse.ddl import named_collections
from tailrace.warehouse.ddl.change import Change, assign_id, check_shapes
from tailrace.warehouse.execute import reading
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard.allowed import (
    DISTRIBUTED_ENGINE,
    HA_ENGINES,
    KAFKA_ENGINES,
    UNIQUE_ENGINE,
)
from tailrace.warehouse.names import TableName, literal, quote
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

OUR_ENGINES = KAFKA_ENGINES | {UNIQUE_ENGINE, *HA_ENGINES}
"""Those that have a path and replicas."""
TRANSLATED_ENGINES = OUR_ENGINES | {DISTRIBUTED_ENGINE}
"""None of these may reach chDB as it was written."""

_KEYS = ("partition_by", "order_by", "primary_key", "sample_by", "ttl_table")
_KAFKA_ARGUMENTS = (
    *("kafka_broker_list", "kafka_topic_list", "kafka_group_name", "kafka_format"),
    *("kafka_row_delimiter", "kafka_schema", "kafka_num_consumers", "kafka_max_block_size"),
)


def engine_of(create: Tree) -> str:
    return str(create.get("storage", {}).get("engine", {}).get("name", ""))


def create_table(context: Context, tree: Tree) -> Change:
    _copy_definition(context, tree)
    engine = engine_of(tree)
    if engine != UNIQUE_ENGINE and "unique_key" in tree.get("storage", {}):
        raise Rejected(f"UNIQUE KEY needs ENGINE = {UNIQUE_ENGINE}")
    if engine in OUR_ENGINES:
        _check_path_is_free(context, tree)
    if engine in KAFKA_ENGINES:
        return _kafka_table(context, tree)
    if engine == UNIQUE_ENGINE:
        return _unique_table(context, tree)
    if engine == DISTRIBUTED_ENGINE:
        return create_distributed(context, tree)
    check_shapes(context, {context.name: None})
    reading.resolve(context, tree, with_rows=not tree.get("is_create_empty"))
    pauses_ingestion = bool(context.table)
    if engine not in HA_ENGINES:
        return Change(tree=tree, pauses_ingestion=pauses_ingestion)
    written = context.parser.format_expression(_as_call(tree["storage"]["engine"]))
    path, replica = make_ordinary(context, tree["storage"]["engine"])
    entry = HaEntry(engine=written, path=path, replica=replica)
    return Change(tree=tree, before=(assign_id(tree), entry), pauses_ingestion=pauses_ingestion)


def make_ordinary(context: Context, engine: Tree) -> tuple[str, str]:
    """Turns an Ha* engine into the one that chDB runs, and gives its path and replica."""
    identity = _take_identity(context, engine)
    engine["name"] = HA_ENGINES[engine["name"]]
    return identity


def path_of(context: Context, create: Tree) -> str:
    """The path that a new table of one of our engines would have on this node."""
    engine = trees.copy(create["storage"]["engine"])
    if engine["name"] in KAFKA_ENGINES:
        _take_settings(context, engine, {})
    return context.definitions.expand(_take_identity(context, engine)[0])


def _check_path_is_free(context: Context, create: Tree) -> None:
    """Tables with one path are replicas, which one node cannot keep equal."""
    written = next(map(trees.text_of, trees.arguments(create["storage"]["engine"])), None) or ""
    # Any other path is the table's own, even if one that had its name has been renamed.
    if not written.startswith("/") or "{uuid}" in written:
        return
    path, is_kafka = path_of(context, create), engine_of(create) in KAFKA_ENGINES
    for other in context.catalog.tables.values():
        is_alike = isinstance(other, KafkaTable) == is_kafka
        if other.path == path and is_alike and other.name != context.name:
            hint = "replicas belong on different nodes; give this table a path of its own"
            raise Rejected(f"{other.name} already has the path {path} on this node", hint=hint)


def _as_call(engine: Tree) -> Tree:
    return trees.call(engine["name"], *trees.arguments(engine))


def _without_identity(engine: Tree) -> list[str]:
    operands = trees.arguments(engine)
    texts = [text for node in operands[:2] if (text := trees.text_of(node)) is not None]
    if len(texts) == 1:
        raise Rejected(f"{engine['name']} takes a path and a replica's name, or neither")
    engine["arguments"] = trees.listing(operands[len(texts) :])
    return texts


def _take_identity(context: Context, engine: Tree) -> tuple[str, str]:
    path, replica = _without_identity(engine) or ("{shard}", "{replica}")
    if not path.startswith("/"):
        path = f"/{{database}}/{{table}}/{path}"
    name = context.name
    own = {"database": name.database, "table": name.name, "uuid": str(name)}
    for macro in MACRO.findall(f"{path} {replica}"):
        if macro not in own and macro not in context.definitions.macros:
            hint = did_you_mean(macro, context.definitions.macros) or f"set macros.{macro}"
            raise failure("NO_ELEMENTS_IN_CONFIG", f"there is no macro {{{macro}}}", hint=hint)
    return MACRO.sub(lambda m: own.get(m[1], m[0]), path), replica


def _copy_definition(context: Context, tree: Tree) -> None:
    """Spells out `AS other`, where chDB would copy how we store a table and not what it is."""
    if not tree.get("as_table"):
        return
    source = TableName(tree.get("as_database") or context.database, tree["as_table"])
    table = context.catalog.tables.get(source)
    is_ours = isinstance(table, DistributedTable) or (table and table.path is not None)
    if table is None or not (is_ours or engine_of(tree) in TRANSLATED_ENGINES):
        return
    if tree.get("is_clone_as"):
        raise Unsupported("CLONE AS does not work with Ha* tables", hint="use INSERT ... SELECT")
    stored = context.definitions.stored[source].statement
    model = context.show_create.create(table, masked=False) or context.parser.parse(stored)
    del tree["as_table"]
    tree.pop("as_database", None)
    tree["columns_list"] = model["columns_list"]
    inherited = model.get("storage", {})
    if not engine_of(tree):
        # The same path would make the two tables replicas of each other.
        if table.path is not None:
            _without_identity(inherited["engine"])
        tree["storage"] = inherited | tree.get("storage", {})
    elif engine_of(tree).endswith("MergeTree"):
        keys = (*_KEYS, "unique_key") if engine_of(tree) == UNIQUE_ENGINE else _KEYS
        tree["storage"] = {key: inherited[key] for key in keys if key in inherited} | tree[
            "storage"
        ]
    else:
        tree["columns_list"] = _only_columns(model["columns_list"])


def _only_columns(lists: Tree) -> Tree:
    return {"type": lists["type"], "columns": lists["columns"]}


@contextmanager
def draft(context: Context, columns: Tree) -> Iterator[None]:
    """A throwaway table, on which chDB checks columns and infers their types."""
    create = context.parser.parse(f"CREATE TABLE {DRAFT.sql} ENGINE = Null")
    context.execute(create | {"columns_list": _only_columns(columns)})
    try:
        yield
    finally:
        context.definitions.connection.execute(f"DROP TABLE {DRAFT.sql}")


def virtual_columns(taken: set[str]) -> list[str]:
    return [
        f"{quote(name)} {type} MATERIALIZED defaultValueOfTypeName({literal(type)})"
        for name, type in VIRTUAL_COLUMNS.items()
        if name not in taken
    ]


def kafka_settings(clause: Tree | None) -> dict[str, SettingValue]:
    settings: dict[str, SettingValue] = {}
    for change in (clause or {}).get("changes", []):
        name, field = change["name"], change["value"]
        if field["field_type"] == "CustomType" or not isinstance(field["value"], SettingValue):
            raise Rejected(f"the setting {name} takes a string or a number")
        if name in settings:
            raise Rejected(f"the setting {name} is given twice")
        settings[name] = field["value"]
    return settings


def _kafka_table(context: Context, tree: Tree) -> Change:
    storage, engine = tree["storage"], tree["storage"]["engine"]
    if "select" in tree or "columns_list" not in tree:
        raise Rejected(f"a {engine['name']} table needs a list of columns, and takes no AS SELECT")
    if storage.keys() & _KEYS or len(tree["columns_list"]) > 2:
        raise Rejected(
            f"a {engine['name']} table stores nothing, so it has no keys, indexes or TTL"
        )
    settings = _take_settings(context, engine, kafka_settings(storage.pop("settings", None)))
    written = context.parser.format_expression(_as_call(engine))
    path, replica = _take_identity(context, engine)
    if trees.arguments(engine):
        raise Rejected(f"{engine['name']} takes a path and a replica's name; the rest are SETTINGS")
    engine["name"] = "Null"
    declared = trees.children(tree["columns_list"]["columns"])
    virtual = ", ".join(virtual_columns({column["name"] for column in declared}))
    declared += trees.find(context.parser.parse(f"CREATE TABLE t ({virtual})"), "ColumnDeclaration")
    with draft(context, tree["columns_list"]):
        columns = context.definitions.columns_of(DRAFT)
    table = KafkaTable(
        name=context.name,
        id=assign_id(tree),
        engine="Null",
        all_columns=columns,
        path=context.definitions.expand(path),
        replica=context.definitions.expand(replica),
        settings=settings,
    )
    check_shapes(context, {table.name: table})
    context.consumption.validate_table(table)
    entry = KafkaEntry(engine=written, path=path, replica=replica, settings=settings)
    return Change(tree=tree, before=(table.id, entry))


def _take_settings(
    context: Context, engine: Tree, own: dict[str, SettingValue]
) -> dict[str, SettingValue]:
    """With those in the engine's arguments, which may be `(collection[, name = value, ...])`."""
    match trees.arguments(engine):
        case [{"type": "Identifier", "name": collection}, *overrides]:
            engine["arguments"] = trees.listing([])
            given = kafka_settings({"changes": list(map(_override, overrides))})
            return named_collections.merged(context, collection, given | own)
    return _positional_settings(engine) | own


def _override(operand: Tree) -> Tree:
    match operand.get("name"), trees.arguments(operand):
        case "equals", [{"type": "Identifier", "name": name}, {"type": "Literal", "value": value}]:
            return {"name": name, "value": value}
    raise Rejected("after a named collection, an engine takes only setting = 'value'")


def _positional_settings(engine: Tree) -> dict[str, SettingValue]:
    """ClickHouse's `Kafka(brokers, topics, group[, format, ...])`."""
    operands = trees.arguments(engine)
    if len(operands) < 3:
        return {}
    if len(operands) > len(_KAFKA_ARGUMENTS) or any(n["type"] != "Literal" for n in operands):
        raise Rejected(f"{engine['name']} takes at most {', '.join(_KAFKA_ARGUMENTS)}, as literals")
    engine["arguments"] = trees.listing([])
    named = zip(_KAFKA_ARGUMENTS, operands, strict=False)
    return kafka_settings({"changes": [{"name": n, "value": node["value"]} for n, node in named]})


def _unique_table(context: Context, tree: Tree) -> Change:
    storage, engine = tree["storage"], tree["storage"]["engine"]
    if not trees.members(storage.get("unique_key")):
        raise Rejected(f"{UNIQUE_ENGINE} needs a UNIQUE KEY", hint="add UNIQUE KEY (column, ...)")
    _check_sampling(storage)
    written = context.parser.format_expression(_as_call(engine))
    path, replica = _take_identity(context, engine)
    described = _unique_entry(context, storage)
    select = tree.pop("select", None)
    if "columns_list" not in tree:
        tree["columns_list"] = _columns_of_select(context, select)
    if described.version == unique.PARTITION_VERSION:
        unique.add_partition_version(tree, context.parser)
    with draft(context, tree["columns_list"]):
        columns = context.definitions.columns_of(DRAFT)
        for key in filter(None, (described.key, described.order_by, described.primary_key)):
            context.run.connection.execute(f"SELECT {key} FROM {DRAFT.sql}")
    _check_unique_columns(columns, described.version)
    keys = context.definitions.describe_unique(described, storage)
    unique.check_ttl(storage.get("ttl_table", {}), keys)
    inlet = unique.inlet_of(context.name) if described.version else None
    table = Table(name=context.name, id="", engine="", all_columns=(), unique=keys, inlet=inlet)
    check_shapes(context, {table.name: table})
    unique.make_physical(
        tree, versioned=bool(inlet), table_wide=keys.table_wide, parser=context.parser
    )
    fill = None if tree.pop("is_create_empty", False) else select
    entry = HaEntry(engine=written, path=path, replica=replica, unique=described)
    return Change(tree=tree, before=(assign_id(tree), entry), fill=fill)


def _check_sampling(storage: Tree) -> None:
    """The expression joins the sorting key, where it must not tell a key's rows apart."""
    plain = {
        node["name"] for node in trees.members(storage["unique_key"]) if "arguments" not in node
    }
    sample = storage.get("sample_by")
    if sample not in trees.members(storage["unique_key"]) and trees.names_in(sample) - plain:
        raise Unsupported(
            "a unique table is sorted by its key, so SAMPLE BY may use only the key's columns"
        )


def _unique_entry(context: Context, storage: Tree) -> UniqueEntry:
    operands = trees.arguments(storage["engine"])
    names = [
        node.get("name") if node["type"] == "Identifier" else trees.text_of(node)
        for node in operands
    ]
    if names == [None] and "partition_by" in storage:
        version, partition = map(
            context.parser.format_expression, (*operands, storage["partition_by"])
        )
        names = [unique.PARTITION_VERSION] if version == partition else names
    if len(names) > 1 or None in names:
        raise Rejected(
            f"{UNIQUE_ENGINE} takes a path, a replica's name and a version, "
            "which is a column or the partition's expression"
        )
    scope = str(trees.settings_of(storage.get("settings")).get(unique.SCOPE_SETTING, 1)).lower()
    if scope not in ("0", "1", "false", "true"):
        raise Rejected(f"{unique.SCOPE_SETTING} is 0 or 1")
    others = [c for c in trees.changes(storage, "settings") if c["name"] != unique.SCOPE_SETTING]
    if clause := storage.pop("settings", None):
        storage.update({"settings": clause | {"changes": others}} if others else {})
    sql = {
        key: context.parser.format_expression(storage[key])
        for key in ("unique_key", "order_by", "primary_key")
        if key in storage
    }
    return UniqueEntry(
        key=sql["unique_key"],
        version=names[0] if names else None,
        table_wide=scope in ("0", "false"),
        order_by=sql.get("order_by"),
        primary_key=sql.get("primary_key"),
    )


def _columns_of_select(context: Context, select: Tree | None) -> Tree:
    if select is None:
        raise Rejected(f"{UNIQUE_ENGINE} needs a list of columns")
    select = trees.copy(select)
    reading.resolve(context, select, with_rows=False)
    rows = context.run.connection.rows(f"DESCRIBE ({context.parser.format(select)})")
    columns = ", ".join(f"{quote(name)} {type}" for name, type, *_ in rows)
    lists: Tree = context.parser.parse(f"CREATE TABLE t ({columns})")["columns_list"]
    return lists


def _check_unique_columns(columns: tuple[TableColumn, ...], version: str | None) -> None:
    by_name = {column.name: column for column in columns}
    for name in by_name:
        is_added = name == version == unique.PARTITION_VERSION
        if name == DELETE_FLAG or (name.startswith(INTERNAL_PREFIX) and not is_added):
            raise Rejected(f"a unique table has its own column {name}", hint="leave it out")
    if version is not None:
        if version not in by_name:
            hint = did_you_mean(version, by_name)
            raise Rejected(f"the version column {version} is not in the table", hint=hint)
        unique.ordered(by_name[version])


def create_distributed(context: Context, tree: Tree) -> Change:
    storage, engine = tree["storage"], tree["storage"]["engine"]
    if "select" in tree or storage.keys() - {"type", "engine"}:
        raise Rejected("a Distributed table stores nothing, so it has no keys, SETTINGS or SELECT")
    operands = trees.arguments(engine)
    if len(operands) not in (3, 4):
        raise Rejected("Distributed takes a cluster, a database, a table, and perhaps a key")
    cluster, database, name = (_name(context, operand) for operand in operands[:3])
    if context.definitions.expand(cluster) != (own := context.config.cluster.name):
        hint = f"this cluster is called {own}, by the setting cluster.name"
        raise failure("CLUSTER_DOESNT_EXIST", f"Requested cluster {cluster!r} not found", hint=hint)
    remote = TableName(database or context.name.database, name)
    if remote == context.name:
        raise Rejected(f"{remote} cannot be distributed over itself")
    if "columns_list" not in tree and not tree.get("as_table"):
        raise Rejected("a Distributed table needs columns", hint=f"add AS {remote} before ENGINE")
    table = DistributedTable(name=context.name, id="", engine="", all_columns=(), remote=remote)
    check_shapes(context, {table.name: table})
    spelled = map(trees.constant, (cluster, *remote))
    written = context.parser.format_expression(trees.call(engine["name"], *spelled, *operands[3:]))
    engine.update(name="Null", arguments=trees.listing([]))
    entry = DistributedEntry(engine=written, remote=remote)
    return Change(tree=tree, before=(assign_id(tree), entry))


def _name(context: Context, operand: Tree) -> str:
    if operand["type"] == "Identifier":
        return str(operand["name"])
    if operand["type"] == "Function" and operand["name"] == "currentDatabase":
        return context.database
    if (text := trees.text_of(operand)) is None:
        raise Rejected("Distributed takes its cluster, database and table as names or strings")
    return text
