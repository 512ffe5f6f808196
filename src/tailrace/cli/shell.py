"""The interactive shell: it reads statements, with history and completion, and runs them."""

import os
import re
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import has_completions, is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer

from tailrace import __version__
from tailrace.cli.output import run_script
from tailrace.cli.terminal import note, report
from tailrace.client.connection import Connection
from tailrace.errors import TailraceError

_HELP = """\
A statement ends with a semicolon, and may be in ksqlDB's dialect or ClickHouse's.
  SHOW STREAMS;  SHOW TABLES;  SHOW TOPICS;  SHOW QUERIES;  DESCRIBE name;
  SELECT * FROM name EMIT CHANGES;    follows a stream or a table
  SET 'auto.offset.reset' = 'earliest';    makes it start from the beginning
Tab completes, Up and Ctrl-R search the history, and Alt-Enter sends the text as it is.
Ctrl-C stops a query. exit or Ctrl-D leaves."""
_KEYWORDS = """
    ADVANCE ALTER AND ARRAY BETWEEN BIGINT BOOLEAN BY BYTES CASE CAST CHANGES CONSUME CREATE
    DATABASE DATABASES DECIMAL DEFINE DELETE DESCRIBE DISTINCT DOUBLE DROP ELSE EMIT ENGINE EXISTS
    EXPLAIN EXTENDED FINAL FROM FULL FUNCTIONS GRACE GROUP HAVING HOPPING HaKafka HaMergeTree
    HaUniqueMergeTree INNER INSERT INTEGER INTO JOIN KAFKA_TOPIC KEY KEY_FORMAT LEFT LIKE LIMIT MAP
    MATERIALIZED NOT NULL ORDER OUTER PARTITION PARTITIONS PAUSE PERIOD PRIMARY PRINT PROPERTIES
    QUERIES REPLACE RESUME ROWTIME SELECT SESSION SET SETTINGS SHOW SIZE STREAM STREAMS STRING
    STRUCT SYSTEM TABLE TABLES TERMINATE THEN TIMESTAMP TOPICS TUMBLING UNIQUE VALUES VALUE_FORMAT
    VARCHAR VIEW WHEN WHERE WINDOW WINDOWEND WINDOWSTART WITH WITHIN
"""
_NAME_LISTINGS = (
    "SHOW STREAMS;",
    "SHOW TABLES;",
    "SHOW FUNCTIONS;",
    "SELECT DISTINCT arrayJoin([database, table, name]) FROM system.columns"
    " WHERE lower(database) NOT IN ('system', 'information_schema') LIMIT 10000;",
)
_SECRETS = re.compile(r"password|secret|jaas|connector\.class", re.IGNORECASE)
_COMMENT = r"--[^\n]*|/\*.*?\*/"
_NAMES = r"`[^`]*`|\"[^\"]*\""
_STRING_STYLES = (r"'[^']*'", r"'(?:\\.|[^'\\])*'")
"""A backslash escapes a quote in ClickHouse's dialect, and not in ksqlDB's."""


def run_shell(connection: Connection, output: str) -> None:
    # Ctrl-C must stop a query even if whatever started the shell ignores it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    connection.execute("SELECT 1;")  # A node that is down is named before the first prompt.
    print(f"Tailrace {__version__}. End a statement with a semicolon. Type help for more.")
    names = Names(connection)
    prompts: PromptSession[str] = PromptSession(
        "tailrace> ",
        multiline=True,
        prompt_continuation="      ... ",
        history=_history(),
        completer=ThreadedCompleter(names),
        complete_while_typing=False,
        lexer=PygmentsLexer.from_filename("shell.sql"),
        key_bindings=_keys(),
    )
    while (text := _read(prompts)) is not None:
        if _command(text) == "help":
            print(_HELP)
        elif text.strip():
            _run(connection, text, output)
            names.forget()


def is_complete(text: str) -> bool:
    """Whether the text ends with a semicolon that is outside quotes and comments."""
    for string in _STRING_STYLES:
        pattern = re.compile(f"({_COMMENT})|{string}|{_NAMES}", re.DOTALL)
        bare = pattern.sub(lambda found: " " if found[1] else "_", text)
        if bare.rstrip().endswith(";") and not re.search(r"['`\"]|/\*", bare):
            return True
    return False


class Names(Completer):
    """Completes keywords, and the names that the node knows when Tab is pressed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: set[str] | None = None

    def forget(self) -> None:
        self._known = None

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        typed = document.get_word_before_cursor(pattern=re.compile(r"\w+"))
        if not typed:
            return
        if self._known is None:
            self._known = {*_KEYWORDS.split(), *self._list(_NAME_LISTINGS)}
        # The columns of whatever the statement names, as DESCRIBE gives them.
        named = set(re.findall(r"(?i)\b(?:FROM|JOIN|INTO)\s+(?:streams\.)?(\w+)", document.text))
        columns = self._list(f"DESCRIBE {name};" for name in named)
        for word in sorted(self._known.union(columns)):
            if word.casefold().startswith(typed.casefold()):
                yield Completion(word, -len(typed))

    def _list(self, statements: Iterable[str]) -> Iterator[str]:
        for statement in statements:
            with suppress(TailraceError):
                names = (str(row[0]) for row in self._connection.query(statement))
                yield from (name for name in names if name.isidentifier())


def _command(text: str) -> str:
    return text.strip().removesuffix(";").strip().lower()


def _read(prompts: PromptSession[str]) -> str | None:
    """None when the user leaves."""
    try:
        text = prompts.prompt()
    except KeyboardInterrupt:
        return ""
    except EOFError:
        return None
    return None if _command(text) in ("exit", "quit") else text


def _run(connection: Connection, text: str, output: str) -> None:
    try:
        run_script(connection, text, output, timed=True)
    except KeyboardInterrupt:
        note("Stopped.")
    except TailraceError as error:
        report(error)


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def _(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if has_completions():
            buffer.complete_state = None
        elif _command(buffer.text) in ("", "help", "exit", "quit") or is_complete(buffer.text):
            buffer.validate_and_handle()
        else:
            buffer.newline(copy_margin=False)

    return keys


class _DiscreetHistory(FileHistory):
    def store_string(self, string: str) -> None:
        if not _SECRETS.search(string):
            super().store_string(string)


def _history() -> History:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    path = state / "tailrace" / "history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError:
        return InMemoryHistory()
    return _DiscreetHistory(path)
