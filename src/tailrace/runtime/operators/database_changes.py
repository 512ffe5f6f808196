"""Turns a database's change events into the changes of a plain table."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tailrace.errors import BadRecord
from tailrace.formats import Registry, Side
from tailrace.formats.codec import REFUSED, Misfit, refusal
from tailrace.formats.debezium.columns import row_fitter
from tailrace.formats.debezium.messages import EventCodec, Messages
from tailrace.formats.json.text import dumps, loads
from tailrace.formats.registry.frames import KEY_HEADER, VALUE_HEADER, with_frame
from tailrace.log import Batch
from tailrace.log import Record as Message
from tailrace.runtime.operators.base import SLICE, STEP, Emit, Operator, Record, slices
from tailrace.runtime.operators.provenance import Provenance, origin_of
from tailrace.runtime.operators.timeline import STAMP_BYTES, Timeline, stamp
from tailrace.runtime.state import Store
from tailrace.runtime.values import decoder_of, encode
from tailrace.schema import Source
from tailrace.sources.latest import TOMBSTONE_MS

Position = list[Any]
"""Where a change is in the database's log, or None, and the time of its commit."""

_MOVE_HEADERS = ("__debezium.newkey", "__debezium.oldkey")
_CLOCK_SKEW_MS = 10 * 60 * 1000
_TRUNCATED, _SNAPSHOT, _SWEEP, _LAYOUT = b"truncated", b"snapshot", b"sweep", b"layout"
# The position of the latest snapshot, and the time of its first row while it has had no other.
_FIRST_ROW = b"first row"
_SECOND_ROW_MS = 10_000
_decode_key = decoder_of(tuple)


class Change(NamedTuple):
    operation: str
    position: Position
    row: bytes
    """As JSON, with every column that the database has."""
    unchanged: list[str]
    moves: bool
    """Whether it is one half of a change of primary key: the DELETE or the INSERT."""
    ends_snapshot: bool = False
    starts_snapshot: bool = False


class ChangeScanner:
    """Makes a record of each message, with a `Change` as its row, or None for a tombstone."""

    def __init__(
        self, events: Source, registry: Registry, provenance: Provenance, emit: Emit
    ) -> None:
        assert events.envelope
        self._keys = EventCodec(Side.key_of(events), registry, dict(events.envelope.encodings))
        self._values = Messages(events.topic, registry, is_key=False)
        self._format = events.value_format.name
        self._provenance = provenance
        self._emit = emit

    def __call__(self, batch: Batch, now: int) -> None:
        causes, records = self._provenance.causes(batch, 0, False), []
        for index, message in enumerate(batch.records()):
            time = max(message.timestamp, 0)
            try:
                records.append((*self._read(message, time), time, origin_of(causes[index])))
            except BadRecord as error:
                self._provenance.refuse_input(batch, index, error.message)
        for some in slices(records):
            self._emit(some)

    def _read(self, message: Message, time: int) -> tuple[bytes, Change | None]:
        change, headers = None, message.headers
        try:
            data = with_frame(message.value, headers, VALUE_HEADER)
            if event := self._values.event(data) if data is not None else None:
                moves = any(name in _MOVE_HEADERS for name, _ in headers)
                position = [event.position, event.time or time]
                row, marks = dumps(event.row), (event.ends_snapshot, event.starts_snapshot)
                change = Change(event.operation, position, row, event.unchanged, moves, *marks)
        except REFUSED as error:
            raise refusal("read", "value", self._format, error) from None
        if change and change.operation == "TRUNCATE":
            return b"", change
        if (key := self._keys.decode(with_frame(message.key, headers, KEY_HEADER))) is None:
            raise BadRecord("the event has no key, so the database's table needs a primary key")
        return encode(key), change


def follows(later: Position, earlier: Position) -> bool:
    """By the log, unless the times are far apart: a restored database's log starts again."""
    if None in (later[0], earlier[0]) or abs(later[1] - earlier[1]) > _CLOCK_SKEW_MS:
        return bool(later[1] > earlier[1])
    return bool(later[0] > earlier[0])


class Entry(NamedTuple):
    """What is known of a key."""

    position: Position
    logged: bool
    """Whether its last change came from the log. A snapshot's position orders no later change."""
    row: bytes | None
    time: int
    after_delete: bool = False
    """Whether the key's last message was a DELETE, even one sent again."""
    move: bytes = b""
    awaited: tuple[str, ...] = ()
    """The columns whose values are still to come from the old key, by that move."""


class ApplyChanges(Operator):
    """Keeps each key's whole row, so that unchanged values and added columns can be filled in.

    The halves of a change of primary key may come from two partitions in either order. They share
    a position in the log, under which `moves` has what the first left for the second:

        values  the old row's columns       heir  the new key
        next    the move by which the row went on, and the columns that it then still awaited
    """

    def __init__(
        self,
        table: Source,
        stores: list[Store],
        provenance: Provenance,
        emit: Emit,
        wall_clock: Callable[[], int],
    ) -> None:
        assert table.envelope
        self._rows, self._moves, self._progress, deleted = stores
        self._deleted = Timeline(deleted)
        self._fit = row_fitter(table.value_fields, dict(table.envelope.encodings))
        self._columns = {field.name.upper() for field in table.value_fields}
        self._layout = encode([list(map(str, table.value_fields)), table.envelope.encodings])
        self._provenance = provenance
        self._emit = emit
        self._out: list[Record] = []
        self._wall_clock = wall_clock
        self._waiting_since = wall_clock()
        """For the second row of a snapshot."""

    def __call__(self, records: list[Record]) -> None:
        if self._progress.get(_LAYOUT) is None:
            self._progress.put(_LAYOUT, self._layout)
        self._rows.load([record[0] for record in records])
        for key, given, time, cause in records:
            if given is None:
                self._tombstone(key, time, cause)
            elif (change := Change(*given)).operation == "TRUNCATE":
                self._truncate(change.position, time)
            else:
                self._apply(key, change, time, cause)
                if change.operation == "SNAPSHOT":
                    self._note_snapshot_row(change, time)
                if change.ends_snapshot:
                    self._replace_table(change.position, time)
        self._forget_deleted(min(record[2] for record in records) - TOMBSTONE_MS)
        self._send()

    def _entry(self, key: bytes) -> Entry | None:
        stored = self._rows.get(key)
        return Entry(*stored) if stored else None

    def _is_void(self, position: Position, time: int) -> bool:
        """Whether a change came before a TRUNCATE, or before a snapshot that replaces it."""
        truncated, snapshot = self._progress.get(_TRUNCATED), self._progress.get(_SNAPSHOT)
        if truncated is not None and follows(truncated, position):
            return True
        if snapshot is None or position[0] in (None, snapshot[0][0]):
            return False
        # A transaction that was open during the snapshot has earlier positions, but is sent later.
        return bool(time < snapshot[1]) and follows(snapshot[0], position)

    def _apply(self, key: bytes, change: Change, time: int, cause: Any) -> None:
        old, deletes = self._entry(key), change.operation == "DELETE"
        logged, position = change.operation != "SNAPSHOT", change.position
        ordered = logged and position[0] is not None
        is_repeat = old and old.logged and ordered and not follows(position, old.position)
        if is_repeat or self._is_void(position, time):
            if old and old.after_delete != deletes:
                self._rows.put(key, old._replace(after_delete=deletes))
            return
        new = Entry(position, logged, None if deletes else change.row, time, deletes)
        move = encode(position) if change.moves else b""
        if deletes and move:
            self._leave(move, old, cause)
        elif move:
            new = self._inherit(move, key, new, change.unchanged)
        elif change.unchanged:
            new = self._keep_values(old, new, change.unchanged, cause)
        self._put(key, new, cause, show=not deletes or bool(old and old.row))

    def _keep_values(self, old: Entry | None, new: Entry, names: list[str], cause: Any) -> Entry:
        known = loads(old.row) if old and old.row else {}
        awaited = tuple(name for name in names if old and name in old.awaited)
        for name in names:
            if name not in known and name not in awaited and name.upper() in self._columns:
                reason = f"{name} is NULL here: it is unchanged, but no earlier event has its value"
                self._provenance.refuse(cause, new.time, reason)
        filled = _filled(new, known, names)
        return filled._replace(move=old.move, awaited=awaited) if old and awaited else filled

    def _leave(self, move: bytes, old: Entry | None, cause: Any) -> None:
        if old and old.awaited and (earlier := self._moves.get(old.move)):
            self._moves.put(old.move, earlier | {"next": [move, old.awaited]})
        values = loads(old.row) if old and old.row else {}
        self._hand_over(move, values, not (old and old.awaited), cause)

    def _hand_over(self, move: bytes, values: dict[str, Any], is_all: bool, cause: Any) -> None:
        while True:
            known = self._moves.get(move) or {}
            values = loads(known.get("values", b"{}")) | values
            heir = known.get("heir")
            done = heir is not None and is_all
            self._moves.put(
                move, None if done else known | {"values": dumps(values), "all": is_all}
            )
            if heir is not None and (entry := self._entry(heir)) and entry.move == move:
                awaited = () if is_all else tuple(n for n in entry.awaited if n not in values)
                filled = _filled(entry, values, entry.awaited)._replace(awaited=awaited)
                self._put(heir, filled, cause, show=True)
            if "next" not in known:
                return
            move, names = known["next"]
            values = {name: values[name] for name in names if name in values}

    def _inherit(self, move: bytes, key: bytes, new: Entry, names: list[str]) -> Entry:
        known = self._moves.get(move) or {}
        values = loads(known.get("values", b"{}"))
        self._moves.put(move, None if known.get("all") else known | {"heir": key})
        awaited = () if known.get("all") else tuple(n for n in names if n not in values)
        return _filled(new, values, names)._replace(move=move if awaited else b"", awaited=awaited)

    def _tombstone(self, key: bytes, time: int, cause: Any) -> None:
        """It says something only where compaction has removed the DELETE before it."""
        if (old := self._entry(key)) and old.row and not old.after_delete:
            self._put(key, Entry(old.position, False, None, time), cause, show=True)

    def _truncate(self, position: Position, time: int) -> None:
        truncated = self._progress.get(_TRUNCATED)
        if truncated is None or follows(position, truncated):
            self._progress.put(_TRUNCATED, position)
            self._start_sweep(time, rewrites=False)

    def _replace_table(self, position: Position, time: int) -> None:
        """Debezium sends nothing for the rows that were deleted before a second snapshot."""
        known = self._progress.get(_SNAPSHOT)
        if position[0] is not None and (known is None or follows(position, known[0])):
            self._progress.put(_SNAPSHOT, [position, time])
            self._start_sweep(time, rewrites=False)

    def _note_snapshot_row(self, change: Change, time: int) -> None:
        """A first row is also the last if no other comes, from whichever partition."""
        position, starts = change.position, change.starts_snapshot
        known, first_time = self._progress.get(_FIRST_ROW) or (None, None)
        if known and known[0] == position[0]:
            if first_time is not None and not starts:
                self._progress.put(_FIRST_ROW, [known, None])
        elif not known or ((starts or first_time is None) and follows(position, known)):
            self._progress.put(_FIRST_ROW, [position, time if starts else None])
            self._waiting_since = self._wall_clock()

    @property
    def _had_one_row(self) -> bool:
        """If that is wrong, the snapshot's other rows are only missing until they come."""
        _, first_time = self._progress.get(_FIRST_ROW) or (None, None)
        return first_time is not None and self._wall_clock() >= self._waiting_since + _SECOND_ROW_MS

    def _start_sweep(self, time: int, *, rewrites: bool) -> None:
        _, before, was_rewriting = self._progress.get(_SWEEP) or (b"", 0, False)
        self._progress.put(_SWEEP, [b"", max(time, before), rewrites or was_rewriting])

    @property
    def pending(self) -> bool:
        is_altered = self._progress.get(_LAYOUT) not in (None, self._layout)
        return is_altered or self._had_one_row or self._progress.get(_SWEEP) is not None

    def work(self) -> None:
        """Goes through the rows: those that are void go, and new columns are filled."""
        if self._progress.get(_LAYOUT) != self._layout:
            self._progress.put(_LAYOUT, self._layout)
            self._start_sweep(0, rewrites=True)
        if self._had_one_row:
            position, time = self._progress.get(_FIRST_ROW)
            self._progress.put(_FIRST_ROW, [position, None])
            self._replace_table(position, time)
        if (sweep := self._progress.get(_SWEEP)) is None:
            return
        start, time, rewrites = sweep
        page = self._rows.scan(start, None, STEP)
        for key, stored in page:
            entry = Entry(*stored)
            if entry.row and self._is_void(entry.position, entry.time):
                self._put(key, Entry(entry.position, entry.logged, None, time), None, show=True)
            elif entry.row and rewrites:
                self._show(key, entry, None)
        more = len(page) == STEP
        self._progress.put(_SWEEP, [page[-1][0] + b"\0", time, rewrites] if more else None)
        self._send()

    def _put(self, key: bytes, entry: Entry, cause: Any, *, show: bool) -> None:
        self._rows.put(key, entry)
        if entry.row is None:
            self._deleted.put(stamp(entry.time) + key, True)
        if show:
            self._show(key, entry, cause)

    def _show(self, key: bytes, entry: Entry, cause: Any) -> None:
        try:
            row = None if entry.row is None else self._fit(loads(entry.row))
        except (Misfit, RecursionError) as error:
            self._provenance.refuse(cause, entry.time, f"cannot read the row: {error}")
        else:
            self._out.append((_decode_key(key), row, entry.time, cause))

    def _forget_deleted(self, before: int) -> None:
        for slot, _ in self._deleted.take_before(max(before, 0)):
            entry = self._entry(key := slot[STAMP_BYTES:])
            if entry and entry.row is None and entry.time < before:
                self._rows.delete(key)

    def _send(self) -> None:
        out, self._out = self._out, []
        for start in range(0, len(out), SLICE):
            self._emit(out[start : start + SLICE])


def _filled(entry: Entry, values: dict[str, Any], names: Iterable[str]) -> Entry:
    assert entry.row is not None
    taken = {name: values[name] for name in names if name in values}
    return entry._replace(row=dumps(loads(entry.row) | taken)) if taken else entry
