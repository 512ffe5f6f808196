"""A registry that lives in memory, and accepts any change of a subject's schema."""

from threading import RLock

from tailrace.formats.registry.interface import Registered, Schema, SchemaId


class MemoryRegistry:
    def __init__(self) -> None:
        self._lock = RLock()
        self._schemas: dict[int, Schema] = {}
        self._ids: dict[Schema, int] = {}
        self._subjects: dict[str, list[Registered]] = {}
        self._deleted: set[tuple[str, int]] = set()

    def by_id(self, schema_id: SchemaId, subject: str | None = None) -> Schema | None:
        return self._schemas.get(schema_id) if isinstance(schema_id, int) else None

    def latest(self, subject: str) -> Registered | None:
        live = self._live(subject)
        return live[-1] if live else None

    def version(self, subject: str, version: int) -> Registered | None:
        """Deleted versions are found too, since other schemas may refer to them."""
        versions = self._subjects.get(subject, [])
        return versions[version - 1] if 1 <= version <= len(versions) else None

    def find(self, subject: str, schema: Schema) -> Registered | None:
        return next((known for known in self._live(subject) if known.schema == schema), None)

    def incompatibilities(self, subject: str, schema: Schema) -> list[str]:
        return []

    def register(self, subject: str, schema: Schema, schema_id: int | None = None) -> int:
        """Ids depend only on the order of the calls, unless `schema_id` gives one."""
        with self._lock:
            if (known := self.find(subject, schema)) and schema_id in (None, known.id):
                return known.id
            if schema_id is None:
                schema_id = self._ids.get(schema) or max(self._schemas, default=0) + 1
            self._schemas[schema_id] = schema
            self._ids.setdefault(schema, schema_id)
            versions = self._subjects.setdefault(subject, [])
            versions.append(Registered(schema_id, len(versions) + 1, schema))
            return schema_id

    def delete_subject(self, subject: str) -> None:
        with self._lock:
            self._deleted.update((subject, known.version) for known in self._live(subject))

    def close(self) -> None:
        """There is nothing to release."""

    def _live(self, subject: str) -> list[Registered]:
        versions = self._subjects.get(subject, [])
        return [known for known in versions if (subject, known.version) not in self._deleted]
