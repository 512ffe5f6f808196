"""Checks `s3()` and `postgresql()`, which connect to a host and may carry a password."""

from collections.abc import Collection

from tailrace.warehouse.guard.allowed import AllowedLocations, denied
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

_KEYS = ("access_key_id", "secret_access_key", "session_token")
_ABOUT_DATA = ("format", "structure", "compression_method")
_S3_OPTIONS = (*_KEYS, *_ABOUT_DATA, "partition_strategy", "partition_columns_in_data_file")


def check_postgresql(operands: list[Tree], locations: AllowedLocations) -> None:
    texts = [trees.text_of(operand) for operand in operands]
    if not 5 <= len(texts) <= 7 or None in texts:
        hint = "write postgresql('host:port', 'database', 'table', 'user', 'password'[, 'schema'])"
        raise denied("these arguments of postgresql()", hint)
    operands[0] = trees.constant(locations.address(texts[0] or "", default_port="5432"))
    if not all(texts[1:5]):
        # libpq would fill it in from the node's own environment and files.
        raise denied("an empty database, table, user or password in postgresql()")


def s3_options(operands: list[Tree], formats: Collection[str]) -> dict[str, Tree]:
    """The arguments after the URL, by name. `formats` are all of ClickHouse's, in lower case."""
    named = {}
    positional = []
    for operand in operands[1:]:
        if operand["type"] == "Function" and operand["name"] == "equals":
            option, value = trees.arguments(operand)
            named[option.get("name", "")] = value
        elif operand["type"] == "Identifier":
            positional.append(trees.constant(operand["name"]))
        else:
            positional.append(operand)
    words = [(trees.text_of(operand) or "").lower() for operand in positional]
    if words[:1] == ["nosign"]:
        del positional[0], words[0]
    keys = next((at for at, word in enumerate(words) if word in (*formats, "auto")), len(words))
    if keys > len(_KEYS) or len(positional) - keys > len(_ABOUT_DATA):
        hint = "write s3(url, ['key', 'secret',] format, structure), with a format that exists"
        raise denied("these arguments of s3()", hint)
    options = dict(zip((*_KEYS[:keys], *_ABOUT_DATA), positional, strict=False)) | named
    for name, value in options.items():
        if name not in _S3_OPTIONS:
            raise denied(f"the option {name} of s3()")
        if value["type"] != "Literal":
            raise denied(f"an expression as the {name} of s3()", "write a literal")
    has_pair = all(name in options and trees.text_of(options[name]) for name in _KEYS[:2])
    if options.keys() & _KEYS and not has_pair:
        hint = "give both, or neither for a public bucket; a format must be one that exists"
        raise denied("s3() with a key or a secret missing", hint)
    return options


def s3_arguments(url: str, options: dict[str, Tree]) -> list[Tree]:
    """Named, so that ClickHouse cannot read them otherwise than the guard did."""
    # Without NOSIGN, ClickHouse would sign with the credentials of the node's machine.
    unsigned = [] if _KEYS[0] in options else [trees.constant("NOSIGN")]
    named = [trees.call("equals", trees.identifier(n), value) for n, value in options.items()]
    return [trees.constant(url), *unsigned, *named]


def has_password(tree: Tree) -> bool:
    """For a tree that the guard has checked."""
    return any(
        call["name"].lower() == "postgresql"
        or (call["name"].lower() == "s3" and _KEYS[0] in trees.names_in(call))
        for call in trees.find(tree, "Function")
    )


def check_password_is_not_kept(tree: Tree) -> None:
    """Definitions and mutations are stored, shown to every user, and sent through topics."""
    is_view = tree.get("is_ordinary_view") or tree.get("is_materialized_view")
    copies = tree["type"] == "CreateQuery" and "select" in tree and not is_view
    passing = ("SelectWithUnionQuery", "InsertQuery", "Describe", "ExplainQuery")
    if not copies and tree["type"] not in passing and has_password(tree):
        raise kept_password()


def kept_password() -> Exception:
    hint = "copy the rows into a table with INSERT ... SELECT"
    return denied("a password of s3() or postgresql() in a statement that is stored", hint)
