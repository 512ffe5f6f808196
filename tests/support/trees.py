"""Hypothesis strategies for syntax trees, in the form that the parser gives them."""

from decimal import Decimal

from hypothesis import strategies as s

from tailrace.schema import DecimalType
from tailrace.sql import statements as st
from tailrace.sql import tree
from tailrace.sql.types import BUILT_IN_NAMES, PRIMITIVES


def some(items, least=0, most=3, **options):
    return s.lists(items, min_size=least, max_size=most, **options).map(tuple)


def maybe(item):
    return s.none() | item


class Trees:
    """Every name comes from `names`, every string from `texts`, and every count from `counts`."""

    def __init__(self, names, texts, counts):
        self.names, self.texts, self.counts = names, texts, counts
        self.upper = names.map(str.upper)
        numbers = counts | counts.map(lambda n: -n) | counts.map(lambda n: Decimal(n) / 100 + 0)
        numbers |= counts.map(lambda n: n * 1e20) | counts.map(float)
        self.constants = s.builds(tree.Constant, s.none() | s.booleans() | numbers | texts)
        self.types = s.recursive(self._simple_types(), self._nested_types, max_leaves=3)
        columns = s.builds(tree.ColumnRef, names, maybe(names))
        self.expressions = s.recursive(self.constants | columns, self._compound, max_leaves=5)
        self.selects = self._selects()
        self.statements = self._definitions() | self._requests()

    def _simple_types(self):
        named = self.names.filter(lambda name: name not in BUILT_IN_NAMES).map(tree.NamedType)
        return s.sampled_from([*PRIMITIVES.values(), DecimalType(4, 2)]) | named

    def _fields(self, values):
        return some(s.tuples(self.names, values), unique_by=lambda field: field[0])

    def _nested_types(self, inner):
        return s.one_of(
            s.builds(tree.ArrayOf, inner),
            s.builds(tree.MapOf, inner, inner),
            s.builds(tree.StructOf, self._fields(inner)),
        )

    def _compound(self, inner):
        pairs = s.tuples(inner, inner)
        lambdas = s.builds(tree.Lambda, s.just(("V@",)), s.just(tree.LambdaVariable("V@")))
        operators = s.sampled_from(tree.ComparisonOperator.__args__)
        return s.one_of(
            s.builds(tree.Call, self.upper, some(inner | lambdas)),
            s.builds(tree.Sign, s.sampled_from("+-"), inner),
            s.builds(_arithmetic, inner, s.sampled_from("+-*/%"), inner),
            s.builds(_logical, inner, s.sampled_from(["AND", "OR"]), inner),
            s.builds(tree.Comparison, operators, inner, inner),
            s.builds(tree.Not, inner),
            s.builds(tree.IsNull, inner, s.booleans()),
            s.builds(tree.Between, inner, inner, inner),
            s.builds(tree.In, inner, some(inner, 1)),
            s.builds(tree.Like, inner, inner, maybe(s.sampled_from("!'"))),
            s.builds(tree.Case, maybe(inner), some(pairs, 1, 2), maybe(inner)),
            s.builds(tree.Cast, inner, self.types),
            s.builds(tree.Subscript, inner, inner),
            s.builds(tree.Dereference, inner, self.names),
            s.builds(tree.MakeArray, some(inner)),
            s.builds(tree.MakeMap, s.lists(pairs, max_size=2, unique_by=lambda p: p[0]).map(tuple)),
            s.builds(tree.MakeStruct, self._fields(inner)),
        )

    def _selects(self):
        names, values, counts = self.names, self.expressions, self.counts
        items = s.one_of(
            s.builds(tree.Selected, values, maybe(names)),
            s.builds(tree.AllColumns, maybe(names)),
            s.builds(tree.AllFields, values),
        )
        relations = s.builds(tree.Relation, names, maybe(names))
        within = s.builds(tree.Within, counts, counts, maybe(counts))
        kinds = s.sampled_from(tree.JoinKind.__args__)
        kept = (maybe(counts), maybe(counts))
        windows = s.builds(
            tree.Window, s.sampled_from(["TUMBLING", "SESSION"]), counts, s.none(), *kept
        ) | s.builds(tree.Window, s.just("HOPPING"), counts, counts, *kept)
        return s.builds(
            tree.Select,
            some(items, 1, 2),
            relations,
            some(s.builds(tree.Join, kinds, relations, values, maybe(within)), 0, 1),
            maybe(windows),
            maybe(values),
            some(values, 0, 2),
            some(values, 0, 1),
            maybe(values),
            s.sampled_from([None, "CHANGES", "FINAL"]),
            maybe(counts),
        )

    def _properties(self):
        return some(s.builds(st.Property, s.just("KAFKA_TOPIC") | self.upper, self.constants))

    def _definitions(self):
        names, flag, given = self.names, s.booleans(), self._properties()
        kinds = s.sampled_from(["STREAM", "TABLE"])
        plain = s.builds(st.ColumnDefinition, names, self.types)
        constraints = s.sampled_from([None, "KEY", "PRIMARY KEY", "HEADERS"])
        columns = s.builds(st.ColumnDefinition, names, self.types, constraints) | s.builds(
            st.ColumnDefinition, names, self.types, s.just("HEADER"), self.texts
        )
        actions = s.sampled_from(["TERMINATE", "PAUSE", "RESUME"])
        return s.one_of(
            s.builds(st.CreateSource, kinds, names, some(columns), given, flag, flag, flag),
            s.builds(st.CreateAsSelect, kinds, names, given, self.selects, flag, flag),
            s.builds(st.InsertSelect, names, given, self.selects),
            s.builds(st.AlterSource, kinds, names, some(plain, 1)),
            s.builds(st.DropSource, kinds, names, flag, flag),
            s.builds(st.CreateType, names, self.types, flag),
            s.builds(st.DropType, names, flag),
            s.builds(st.ControlQuery, actions, maybe(names)),
        )

    def _requests(self):
        names, texts, counts, flag = self.names, self.texts, self.counts, s.booleans()
        variables = names.filter(lambda name: name.isascii() and name.isidentifier())
        return s.one_of(
            self.selects,
            s.builds(st.InsertValues, names, some(names), some(some(self.expressions), 1)),
            s.builds(st.Show, s.sampled_from(st.Listing.__args__)),
            s.builds(st.Show, s.just("TOPICS"), flag, flag),
            s.builds(st.DescribeSource, names, flag),
            s.builds(st.DescribeAll, s.sampled_from(["STREAM", "TABLE"]), flag),
            s.builds(st.DescribeFunction, self.upper),
            s.builds(st.Explain, names | self.selects),
            s.builds(st.PrintTopic, texts, flag, maybe(counts.filter(bool)), maybe(counts)),
            s.builds(st.SetProperty, texts, maybe(texts)),
            s.builds(st.AlterSystem, texts, texts),
            s.builds(st.Define, variables, maybe(texts)),
            s.builds(st.AssertTopic, texts, self._properties(), maybe(counts), flag),
            s.builds(st.AssertSchema, texts, maybe(counts), maybe(counts), flag),
            s.builds(st.RunScript, texts),
        )


def _arithmetic(left, operator, right):
    if isinstance(left, tree.Arithmetic) and (left.operators[0] in "+-") == (operator in "+-"):
        return tree.Arithmetic((*left.operands, right), (*left.operators, operator))
    return tree.Arithmetic((left, right), (operator,))


def _logical(left, operator, right):
    continues = isinstance(left, tree.Logical) and left.operator == operator
    return tree.Logical(operator, (*(left.operands if continues else [left]), right))
