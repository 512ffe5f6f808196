"""`tailrace produce`: sends a file's messages in batches, and a pipe's as they arrive."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Condition, Thread

from tailrace.cli.messages import Message, Reading, read_messages
from tailrace.cli.progress import StatusLine
from tailrace.cli.terminal import counted, note
from tailrace.cli.text import is_standard_input, name_of
from tailrace.client.connection import Connection
from tailrace.client.protocol import KeyType
from tailrace.errors import LimitExceeded, TailraceError
from tailrace.log.interface import MAX_RECORD_BYTES

_BATCH_CHARACTERS = 1 << 20
_MESSAGE_OVERHEAD = 16


def produce_file(
    connection: Connection, topic: str, file: Path | None, reading: Reading, key_type: KeyType
) -> None:
    keyed = bool(reading.key_field or reading.key_separator)
    sent, total = 0, ""
    header: list[str] | None = None
    delimiter: str | None = None

    def named(names: list[str], between: str) -> None:
        nonlocal header, delimiter
        header, delimiter = names, between
        connection.produce(topic, [], header=header)

    try:
        with StatusLine("reading") as status:
            if file and not is_standard_input(file) and file.is_file():
                # A file is read twice, so that a fault at its end does not leave it half sent.
                rehearsal = _checked(read_messages(file, reading, lambda _: None))
                total = f" of {sum(1 for _ in rehearsal):,}"
            for batch in _Batches(_checked(read_messages(file, reading, note, named))):
                keys = [message.key for message in batch] if keyed else None
                values = [message.value for message in batch]
                connection.produce(
                    topic, values, keys, key_type=key_type, header=header, delimiter=delimiter
                )
                sent += len(batch)
                status.say(f"produced {sent:,}{total}")
    except (TailraceError, KeyboardInterrupt):
        if sent:
            note(f"Produced only the first {counted(sent, 'message')} to {topic}.")
        raise
    if not sent:
        note(f"There are no messages in {name_of(file)}.")
    note(f"Produced {counted(sent, 'message')} to {topic}.")


def _checked(messages: Iterable[Message]) -> Iterator[Message]:
    """The node refuses these too, but cannot say which line it was."""
    for message in messages:
        if (size := len(f"{message.key or ''}{message.value or ''}".encode())) > MAX_RECORD_BYTES:
            raise LimitExceeded(
                f"the message at line {message.line} has {size:,} bytes,"
                f" and the limit is {MAX_RECORD_BYTES:,}"
            )
        yield message


class _Batches:
    """Reads ahead in a thread. A batch is whatever has come, so a slow pipe is not held back."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self._messages = messages
        self._ready: deque[Message] = deque()
        self._size = 0
        self._ended = False
        self._error: Exception | None = None
        self._changed = Condition()

    def __iter__(self) -> Iterator[list[Message]]:
        Thread(target=self._read, name="reader", daemon=True).start()
        while batch := self._take():
            yield batch
        if self._error:
            raise self._error

    def _take(self) -> list[Message]:
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._ended)
            self._changed.wait_for(lambda: self._is_full() or self._ended, timeout=0.05)
            batch = list(self._ready)
            self._ready.clear()
            self._size = 0
            self._changed.notify()
            return batch

    def _is_full(self) -> bool:
        return self._size >= _BATCH_CHARACTERS

    def _read(self) -> None:
        try:
            for message in self._messages:
                self._add(message)
        except Exception as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify()

    def _add(self, message: Message) -> None:
        with self._changed:
            while self._is_full():
                self._changed.wait()
            self._ready.append(message)
            self._size += len(message.key or "") + len(message.value or "") + _MESSAGE_OVERHEAD
            if len(self._ready) == 1 or self._is_full():
                self._changed.notify()
