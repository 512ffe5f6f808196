"""Writes a tree as text that parses back to the same tree."""

from collections.abc import Iterable

from tailrace.sql import statements as st
from tailrace.sql import tree
from tailrace.sql.expression_printer import ExpressionPrinter
from tailrace.sql.parser.literals import UNITS

_JOINS = {"INNER": "INNER", "LEFT": "LEFT OUTER", "RIGHT": "RIGHT OUTER", "OUTER": "FULL OUTER"}


def to_sql(node: st.Statement | tree.Expression) -> str:
    """A statement with its semicolon, or an expression."""
    if isinstance(node, tree.Expression):
        return Printer().expression(node)
    return Printer().statement(node)


class Printer(ExpressionPrinter):
    def statement(self, node: st.Statement) -> str:
        if isinstance(node, st.Definition):
            return self._definition(node) + ";"
        if isinstance(node, st.ConnectorStatement):
            return self._connector(node) + ";"
        if isinstance(node, st.Explain) and not isinstance(node.subject, str):
            return f"EXPLAIN {self.statement(node.subject)}"
        return self._request(node) + ";"

    def duration(self, milliseconds: int) -> str:
        unit = next(unit for unit, length in UNITS.items() if milliseconds % length == 0)
        return f"{milliseconds // UNITS[unit]} {unit}S"

    def property_name(self, name: str) -> str:
        return name if name == self.name(name, "column") else self.literal(name)

    def variable_name(self, name: str) -> str:
        return name

    def _definition(self, node: st.Definition) -> str:
        match node:
            case st.CreateSource():
                columns = ", ".join(map(self._column, node.columns))
                return _words(self._create(node), columns and f"({columns})", self._with(node))
            case st.CreateAsSelect():
                return _words(self._create(node), self._with(node), "AS", self.query(node.query))
            case st.InsertSelect(target, _, query):
                into = self.name(target, "source")
                return _words("INSERT INTO", into, self._with(node), self.query(query))
            case st.AlterSource(kind, name, added):
                additions = ", ".join(f"ADD COLUMN {self._column(column)}" for column in added)
                return f"ALTER {kind} {self.name(name, 'source')} {additions}"
            case st.DropSource(kind, name, if_exists, delete_topic, cascade):
                start = _words("DROP", kind, if_exists and "IF EXISTS", self.name(name, "source"))
                return _words(start, delete_topic and "DELETE TOPIC", cascade and "CASCADE")
            case st.CreateType(name, written, if_not_exists):
                start = _words("CREATE TYPE", if_not_exists and "IF NOT EXISTS")
                return f"{start} {self.name(name, 'type')} AS {self.type(written)}"
            case st.DropType(name, if_exists):
                return _words("DROP TYPE", if_exists and "IF EXISTS", self.name(name, "type"))
            case st.CreateView(name, query, or_replace, if_not_exists):
                start = _words("CREATE", or_replace and "OR REPLACE", "VIEW")
                view = _words(if_not_exists and "IF NOT EXISTS", self.name(name, "source"))
                return f"{start} {view} AS {self.query(query)}"
            case st.DropView(name, if_exists, cascade):
                start = _words("DROP VIEW", if_exists and "IF EXISTS", self.name(name, "source"))
                return _words(start, cascade and "CASCADE")
            case st.ControlQuery(action, query_id):
                return f"{action} {'ALL' if query_id is None else self.name(query_id, 'query')}"

    def _connector(self, node: st.ConnectorStatement) -> str:
        match node:
            case st.CreateConnector(kind, name, config, if_not_exists):
                start = _words("CREATE", kind, "CONNECTOR", if_not_exists and "IF NOT EXISTS")
                given = (f"{self.literal(c.name)}={self.literal(c.value.value)}" for c in config)
                return f"{start} {self.name(name, 'source')} WITH ({', '.join(given)})"
            case st.DropConnector(name, if_exists):
                return _words(
                    "DROP CONNECTOR", if_exists and "IF EXISTS", self.name(name, "source")
                )
            case st.DescribeConnector(name):
                return f"DESCRIBE CONNECTOR {self.name(name, 'source')}"
            case st.ShowConnectors(listed):
                return _words("SHOW", listed, "CONNECTORS")
            case st.ShowConnectorPlugins():
                return "SHOW CONNECTOR PLUGINS"

    def _create(self, node: st.CreateSource | st.CreateAsSelect) -> str:
        return _words(
            "CREATE",
            node.or_replace and "OR REPLACE",
            isinstance(node, st.CreateSource) and node.read_only and "SOURCE",
            node.kind,
            node.if_not_exists and "IF NOT EXISTS",
            self.name(node.name, "source"),
        )

    def _column(self, column: st.ColumnDefinition) -> str:
        text = _words(self.name(column.name, "column"), self.type(column.type), column.constraint)
        return text if column.header is None else f"{text}({self.literal(column.header)})"

    def _with(
        self, node: st.CreateSource | st.CreateAsSelect | st.InsertSelect | st.AssertTopic
    ) -> str:
        given = ", ".join(
            f"{self.property_name(each.name)}={self.literal(each.value.value)}"
            for each in node.properties
        )
        return given and f"WITH ({given})"

    def _request(self, node: st.Statement) -> str:
        match node:
            case tree.Select():
                return self.query(node)
            case st.InsertValues(target, columns, rows):
                start = f"INSERT INTO {self.name(target, 'source')}"
                names = ", ".join(self.name(name, "column") for name in columns)
                values = ", ".join(f"({self.expressions(row)})" for row in rows)
                return _words(start, names and f"({names})", "VALUES", values)
            case st.Delete(target, where):
                start = f"DELETE FROM {self.name(target, 'source')}"
                return _words(start, self._clause("WHERE", [where] if where else []))
            case st.Show(what, extended, everything):
                return _words("SHOW", everything and "ALL", what, extended and "EXTENDED")
            case st.DescribeSource(name, extended):
                return _words("DESCRIBE", self.name(name, "source"), extended and "EXTENDED")
            case st.DescribeAll(kind, extended):
                return _words(f"DESCRIBE {kind}S", extended and "EXTENDED")
            case st.DescribeFunction(name):
                return f"DESCRIBE FUNCTION {self.name(name, 'function')}"
            case st.Explain(str(query_id)):
                return f"EXPLAIN {self.name(query_id, 'query')}"
            case st.PrintTopic(topic, from_beginning, interval, limit):
                start = _words("PRINT", self.literal(topic), from_beginning and "FROM BEGINNING")
                return _words(start, self._given("INTERVAL", interval), self._given("LIMIT", limit))
        return self._session_request(node)

    def _session_request(self, node: st.Statement) -> str:
        match node:
            case st.SetProperty(name, None):
                return f"UNSET {self.literal(name)}"
            case st.SetProperty(name, value):
                return f"SET {self.literal(name)} = {self.literal(value)}"
            case st.AlterSystem(name, value):
                return f"ALTER SYSTEM {self.literal(name)} = {self.literal(value)}"
            case st.Define(name, None):
                return f"UNDEFINE {self.variable_name(name)}"
            case st.Define(name, value):
                return f"DEFINE {self.variable_name(name)} = {self.literal(value)}"
            case st.AssertTopic(topic):
                return self._assert(node, "TOPIC", self.literal(topic), self._with(node))
            case st.AssertSchema(subject, schema_id):
                named = (self._given("SUBJECT", subject), self._given("ID", schema_id))
                return self._assert(node, "SCHEMA", *named)
            case st.RunScript(path):
                return f"RUN SCRIPT {self.literal(path)}"
        raise TypeError(node)

    def _assert(self, node: st.AssertTopic | st.AssertSchema, *subject: str) -> str:
        timeout = self._lasting("TIMEOUT", node.timeout_ms)
        return _words("ASSERT", not node.exists and "NOT EXISTS", *subject, timeout)

    def query(self, query: tree.Select) -> str:
        named = [f"{self.name(n.name, 'source')} AS ({self.query(n.query)})" for n in query.named]
        return _words(
            bool(named) and f"WITH {', '.join(named)}",
            "SELECT DISTINCT" if query.distinct else "SELECT",
            ", ".join(map(self._item, query.items)),
            f"FROM {self._relation(query.source)}",
            *map(self._join, query.joins),
            self.window(query.window) if query.window else None,
            self._clause("WHERE", [query.where] if query.where else []),
            self._clause("GROUP BY", query.group_by),
            self._clause("PARTITION BY", query.partition_by),
            self._clause("HAVING", [query.having] if query.having else []),
            self._clause("QUALIFY", [query.qualify] if query.qualify else []),
            bool(query.order_by) and f"ORDER BY {self.orderings(query.order_by)}",
            self._given("LIMIT", query.top),
            self._given("OFFSET", query.offset or None),
            query.emit and f"EMIT {query.emit}",
            self._given("LIMIT", query.limit),
        )

    def _item(self, item: tree.SelectItem) -> str:
        match item:
            case tree.AllColumns(source):
                return "*" if source is None else f"{self.name(source, 'source')}.*"
            case tree.AllFields(base):
                return f"{self.base(base)}->*"
            case tree.Selected(value, alias):
                return _words(self.expression(value), alias and f"AS {self.name(alias, 'column')}")

    def _body(self, body: tree.Select | tree.Compound) -> str:
        if isinstance(body, tree.Select):
            return f"({self.query(body)})"
        return f"({f' {body.operator} '.join(map(self._body, body.operands))})"

    def _relation(self, relation: tree.Relation | tree.Derived) -> str:
        if isinstance(relation, tree.Derived):
            text = self._body(relation.query)
        else:
            text = self.name(relation.name, "source")
        return _words(text, relation.alias and f"AS {self.name(relation.alias, 'source')}")

    def _join(self, join: tree.Join) -> str:
        return _words(
            f"{_JOINS[join.kind] if join.on else 'CROSS'} JOIN {self._relation(join.right)}",
            self._clause("FOR SYSTEM_TIME AS OF", [join.as_of] if join.as_of else []),
            self.within(join.within) if join.within else None,
            self._clause("ON", [join.on] if join.on else []),
        )

    def within(self, within: tree.Within) -> str:
        before, after = within.before_ms, within.after_ms
        if before is None or after is None:
            span = ""
        elif before == tree.UNBOUNDED_MS:
            span = "WITHIN UNBOUNDED"
        elif before == after:
            span = f"WITHIN {self.duration(before)}"
        else:
            span = f"WITHIN ({self.duration(before)}, {self.duration(after)})"
        return _words(span, self._lasting("GRACE PERIOD", within.grace_ms))

    def window(self, window: tree.Window) -> str:
        options = (
            self._lasting("" if window.kind == "SESSION" else "SIZE", window.size_ms),
            self._lasting("ADVANCE BY", window.advance_ms),
            self._lasting("RETENTION", window.retention_ms),
            self._lasting("GRACE PERIOD", window.grace_ms),
            self._given("TIME ZONE", window.zone),
        )
        return f"WINDOW {window.kind} ({', '.join(filter(None, options))})"

    def _clause(self, keyword: str, nodes: Iterable[tree.Expression]) -> str:
        text = self.expressions(nodes)
        return text and f"{keyword} {text}"

    def _given(self, keyword: str, value: int | str | None) -> str:
        return "" if value is None else f"{keyword} {self.literal(value)}"

    def _lasting(self, keyword: str, milliseconds: int | None) -> str:
        return "" if milliseconds is None else _words(keyword, self.duration(milliseconds))


def _words(*parts: str | bool | None) -> str:
    return " ".join(part for part in parts if isinstance(part, str) and part)
