"""Makes one Python expression of a typed expression.

A failure is an exception. It makes NULL of the nearest CAST, function argument, constructor item
or operand of AND, OR and IS around it, and otherwise of the whole expression. Catching it there
costs a call, which is saved where the place is `lenient`: a NULL there has the same effect.
"""

from collections.abc import Sequence
from dataclasses import replace
from string import Formatter

from tailrace.functions import Registry, Variant
from tailrace.functions.casts import conversion, unchanged
from tailrace.plan import expressions as ir
from tailrace.plan.expressions import Expression
from tailrace.runtime.expressions import predicates
from tailrace.runtime.expressions.arithmetic import arithmetic, negation
from tailrace.runtime.expressions.code import Code, Names, any_fails, column, listed, variable
from tailrace.runtime.expressions.labels import label_of
from tailrace.runtime.expressions.loading import load_call
from tailrace.schema import STRING, MapType

_LEVELS_A_FUNCTION = 8
"""Python's parser takes 200 nested parentheses, and a level can use twenty."""
_CHAINED_BRANCHES = 8


class Emitter:
    def __init__(self, registry: Registry, names: Names, guard_items: bool = True) -> None:
        self._registry = registry
        self._names = names
        self._guard_items = guard_items
        self._depth = 0
        self._variables = 0
        self._inputs = 0
        """Counts whatever varies from row to row. A node that adds none is a constant."""

    def emit(self, node: Expression, lenient: bool = False) -> Code:
        inputs = self._inputs
        self._depth += 1
        code = self._code(node, lenient)
        self._depth -= 1
        if self._inputs == inputs and not code.known:
            code = self._folded(code)
        deep = self._depth % _LEVELS_A_FUNCTION == _LEVELS_A_FUNCTION - 1
        if deep and not (code.simple or code.known or isinstance(node, ir.Lambda)):
            return self._names.outlined(code, self._variables)
        return code

    def whole(self, node: Expression) -> Code:
        """For a place that catches a failure."""
        return _labelled(node, self.emit(node, lenient=True))

    def condition(self, node: Expression) -> Code:
        """For a place where false, NULL and a failure all mean no."""
        match node:
            case ir.Logical(operator, operands):
                codes = [self.condition(operand) for operand in operands]
                if operator == "OR":
                    codes = [self._caught(code) for code in codes]
                source = f" {operator.lower()} ".join(map(str, codes))
                code = Code(f"({source})", fails=any_fails(codes))
            case ir.Compare(operator, left, right) if not operator.endswith("DISTINCT"):
                sides = self.emit(left, lenient=True), self.emit(right, lenient=True)
                code = predicates.comparison(self._names, node, *sides)
            case _:
                code = self.emit(node, lenient=True)
        return _labelled(node, code)

    def _folded(self, code: Code) -> Code:
        try:
            return self._names.constant(self._names.define("", [f"return {code}"])())
        except Exception:
            self._inputs += 1  # Left to fail for each row, so that it fails in the right place.
            return code

    def _guarded(self, node: Expression) -> Code:
        return self._caught(self.whole(node))

    def _caught(self, code: Code) -> Code:
        return self._names.outlined(code, self._variables, guard=True) if code.fails else code

    def _items(self, nodes: Sequence[Expression]) -> list[Code]:
        return [self._guarded(node) if self._guard_items else self.emit(node) for node in nodes]

    def _code(self, node: Expression, lenient: bool) -> Code:
        names = self._names
        match node:
            case ir.ColumnAt(index):
                self._inputs += 1
                return column(index)
            case ir.Variable(number):
                self._inputs += 1
                return variable(number)
            case ir.Constant():
                return names.constant(node.value)
            case ir.Unit(name):
                return names.constant(name)
            case ir.Cast(written=True) if not lenient:
                return self._guarded(node) if self._guard_items else self._cast(node, lenient)
            case ir.Cast():
                return self._cast(node, lenient)
            case ir.Negate(operand, type):
                return negation(names, self.emit(operand, lenient), type)
            case ir.Arithmetic(operands):
                return arithmetic(names, node, [self.emit(each, lenient) for each in operands])
            case ir.Compare(operator, left, right):
                side = self._guarded if operator.endswith("DISTINCT") else self.emit
                return predicates.comparison(names, node, side(left), side(right))
            case ir.Logical(operator, operands):
                return predicates.logical(names, operator, self._items(operands))
            case ir.Not(ir.IsNull(operand)) | ir.IsNull(operand):
                return predicates.is_null(names, self._guarded(operand), isinstance(node, ir.Not))
            case ir.Not(operand):
                code = self.emit(operand, lenient)
                source = names.unless_null([code], "not {}".format)
                return Code(source, code.nullable, code.fails)
            case ir.In(operand, choices):
                values = [each.value for each in choices if isinstance(each, ir.Constant)]
                codes = [self.emit(each) for each in choices if not isinstance(each, ir.Constant)]
                return predicates.membership(names, node, self.emit(operand), values, codes)
            case ir.Like(operand, pattern, escape):
                texts = self.emit(operand, lenient), self.emit(pattern, lenient)
                return predicates.like(names, *texts, escape)
            case ir.Case():
                return self._case(node, lenient)
            case ir.Subscript():
                return self._subscript(node, lenient)
            case ir.FieldOf(operand, name):
                struct = self.emit(operand, lenient)
                source = names.unless_null([struct], lambda s: f"{s}[{names.bind(name)}]")
                return Code(source, fails=struct.fails)
            case ir.MakeArray(items):
                codes = self._items(items)
                return Code(f"[{listed(codes)}]", nullable=False, fails=any_fails(codes))
            case ir.MakeMap(keys, values):
                return _dictionary([self._key(key) for key in keys], self._items(values))
            case ir.MakeStruct(values, struct_type):
                fields = [names.constant(field.name) for field in struct_type.fields]
                return _dictionary(fields, self._items(values))
            case ir.Lambda():
                return self._lambda(node)
            case ir.Call():
                return self._call(node, lenient)

    def _key(self, node: Expression) -> Code:
        code = self._items([node])[0]
        if node.type != STRING or not code.nullable:
            return code
        # No format can write a NULL key. This is how ksqlDB's JSON spells one.
        return Code(self._names.unless_null([code], str, "'null'"), False, code.fails)

    def _cast(self, node: ir.Cast, lenient: bool) -> Code:
        operand = self.emit(node.operand, lenient)
        convert = conversion(node.operand.type or node.type, node.type, node.exact)
        if convert is unchanged:
            return operand
        source = self._names.unless_null([operand], lambda a: f"{self._names.bind(convert)}({a})")
        return Code(source, operand.nullable, fails=operand.fails or convert not in (float, str))

    def _case(self, node: ir.Case, lenient: bool) -> Code:
        tests = [self.emit(condition) for condition in node.conditions]
        results = [self.emit(result, lenient) for result in (*node.results, node.default)]
        branches = list(zip(tests, results, strict=False))
        if len(branches) <= _CHAINED_BRANCHES:
            chain = "".join(f"{result} if {test} else " for test, result in branches)
            source = f"({chain}{results[-1]})"
        else:  # Conditional expressions nest, and `or` does not.
            chain = "".join(f"{test} and [{result}] or " for test, result in branches)
            source = f"({chain}[{results[-1]}])[0]"
        return Code(source, any(r.nullable for r in results), any_fails([*tests, *results]))

    def _subscript(self, node: ir.Subscript, lenient: bool) -> Code:
        operands = [self.emit(node.operand, lenient), self.emit(node.index, lenient)]
        at = operands[1].value
        if isinstance(node.operand.type, MapType):
            form = "{0}.get({1})"
        elif at:
            form = f"({{0}}[{at - (at > 0)}] if len({{0}}) >= {abs(at)} else None)"
        else:
            form = "({0}[{1} - ({1} > 0)] if 0 < abs({1}) <= len({0}) else None)"
        return Code(self._names.unless_null(operands, form.format), fails=any_fails(operands))

    def _lambda(self, node: ir.Lambda) -> Code:
        self._inputs += 1
        self._variables += len(node.parameters)
        body = self.emit(node.body)
        self._variables -= len(node.parameters)
        parameters = listed([variable(parameter.number) for parameter in node.parameters])
        return Code(f"(lambda {parameters}: {body})", nullable=False)

    def _call(self, node: ir.Call, lenient: bool) -> Code:
        resolved = load_call(self._registry, node.function, node.arguments, node.type)
        variant, names = resolved.variant, self._names
        self._inputs += variant.volatile
        if lenient and not variant.takes_nulls:
            arguments = [self.emit(argument, lenient=True) for argument in node.arguments]
        else:
            arguments = [self._guarded(argument) for argument in node.arguments]
        inline = _template(variant, arguments)
        places = listed([f"{{{at}}}" for at in range(len(arguments))])
        call = f"{names.bind(resolved.callable())}({places})"
        form = inline.replace("{call}", call) if inline else call
        if variant.takes_nulls:
            source = f"({form.format(*arguments)})"
        else:
            source = names.unless_null(arguments, f"({form})".format)
        return Code(source, fails=not inline or any_fails(arguments))


def _labelled(node: Expression, code: Code) -> Code:
    return replace(code, label=label_of(node)) if code.fails else code


def _template(variant: Variant, arguments: Sequence[Code]) -> str | None:
    template = variant.inline(len(arguments)) if callable(variant.inline) else variant.inline
    if template is None or not variant.takes_nulls:
        return template
    # Here arguments are pasted in as they are, so one that is used twice must be simple.
    uses = [field for _, field, _, _ in Formatter().parse(template)]
    pastes = all(
        uses.count(str(at)) < 2 or (code.simple and not code.known)
        for at, code in enumerate(arguments)
    )
    return template if pastes else None


def _dictionary(keys: Sequence[Code], values: Sequence[Code]) -> Code:
    entries = [f"{key}: {value}" for key, value in zip(keys, values, strict=True)]
    return Code(f"{{{listed(entries)}}}", nullable=False, fails=any_fails([*keys, *values]))
