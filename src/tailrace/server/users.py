"""Users, their roles and rights, and their hashed passwords."""

import asyncio
import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from tailrace.engine.session import Session
from tailrace.errors import ConfigError, Unavailable
from tailrace.rights import READ_ALL, Grants, Rights, read_grants

_COST, _BLOCK_SIZE, _ROUNDS = 14, 8, 5
"""One of OWASP's settings for scrypt: 16 MiB of memory."""
_HASH = re.compile(r"scrypt:(1[0-7]):([1-8]):([1-9]):((?:[0-9a-f]{2})+):([0-9a-f]{64})")
_ROLES = {"admin": (), "writer": ("read", "write"), "read-only": ("read",)}
"""The lists of tables that a user of each role may have."""
_MAX_WAITING = 32, 16, 8
"""In all, from one address, and from one address for one user."""
_FREE_FAILURES, _PAUSE_STEP_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 0.25, 5.0
_REMEMBERED_FAILURES = 10_000


class _Login(NamedTuple):
    address: str
    name: str
    """Hashed, so that what is remembered is small."""
    seal: bytes


@dataclass(frozen=True)
class User:
    name: str
    read_only: bool
    """Is no admin."""
    rights: Rights = READ_ALL


ANONYMOUS = User("default", read_only=False)
"""Everybody, on a node without users."""


def user_of(scope: Mapping[str, Any]) -> User:
    """Who sent a request, as `AccessControl` found."""
    user: User = scope.get("user", ANONYMOUS)
    return user


def session_of(scope: Mapping[str, Any]) -> Session:
    user = user_of(scope)
    return Session(user=user.name, read_only=user.read_only, rights=user.rights)


def hash_password(password: str) -> str:
    salt = secrets.token_bytes(16)
    digest = _scrypt(password, salt, _COST, _BLOCK_SIZE, _ROUNDS)
    return f"scrypt:{_COST}:{_BLOCK_SIZE}:{_ROUNDS}:{salt.hex()}:{digest.hex()}"


class Users:
    """The users that the `users.*` settings declare."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        names = {_name_in(key) for key in settings}
        self._users = {name: _declared(name, settings) for name in sorted(names)}
        # Hashing is slow by design, so a password that has passed is remembered by a keyed digest.
        self._key = secrets.token_bytes(32)
        self._passed: dict[str, bytes] = {}
        self._hasher = ThreadPoolExecutor(1, "passwords")
        self._checks: dict[_Login, asyncio.Task[User | None]] = {}
        self._failures: dict[tuple[str, str], int] = {}
        """Since the last success, by address and user."""

    def __bool__(self) -> bool:
        return bool(self._users)

    async def authenticate(self, name: str, password: str, address: str) -> User | None:
        """Returns None for a wrong name or password, and takes as long for either."""
        seal = hmac.digest(self._key, password.encode(errors="replace"), "sha256")
        login = _Login(
            address, hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest(), seal
        )
        if self._remembers(name, seal) and not self._pause(login):
            return self._users[name][0]
        if (check := self._checks.get(login)) is None:
            self._require_room(login)
            check = self._checks[login] = asyncio.create_task(self._judge(login, name, password))
            check.add_done_callback(lambda _: self._checks.pop(login))
        return await asyncio.shield(check)

    def _require_room(self, login: _Login) -> None:
        """Whoever guesses fills only their own share of the queue."""
        for shared, most in enumerate(_MAX_WAITING):
            if sum(other[:shared] == login[:shared] for other in self._checks) >= most:
                hint = "try again soon"
                raise Unavailable("too many logins are waiting to be checked", hint=hint)

    def _pause(self, login: _Login) -> float:
        excess = self._failures.get(login[:2], 0) - _FREE_FAILURES
        return min(excess * _PAUSE_STEP_SECONDS, _LONGEST_PAUSE_SECONDS) if excess > 0 else 0

    async def _judge(self, login: _Login, name: str, password: str) -> User | None:
        # The right password waits too, or a quick answer would give it away.
        await asyncio.sleep(self._pause(login))
        loop = asyncio.get_running_loop()
        user = await loop.run_in_executor(self._hasher, self._check, name, password, login.seal)
        failures = self._failures.pop(login[:2], 0)
        if user is None:
            self._failures[login[:2]] = failures + 1
            if len(self._failures) > _REMEMBERED_FAILURES:
                del self._failures[next(iter(self._failures))]
        return user

    def _remembers(self, name: str, seal: bytes) -> bool:
        return hmac.compare_digest(self._passed.get(name, b""), seal)

    def _check(self, name: str, password: str, seal: bytes) -> User | None:
        user, stored = self._users.get(name) or next(iter(self._users.values()))
        if self._remembers(name, seal) or (_matches(password, stored) and user.name == name):
            self._passed[name] = seal
            return user
        return None


def _name_in(key: str) -> str:
    name, _, attribute = key.rpartition(".")
    if not name or attribute not in ("password", "role", "read", "write"):
        raise ConfigError(
            f"there is no setting users.{key}",
            hint="a user has users.<name>.password, .role, .read and .write",
        )
    return name


def _declared(name: str, settings: Mapping[str, str]) -> tuple[User, str]:
    role, stored = settings.get(f"{name}.role", ""), settings.get(f"{name}.password", "")
    if role not in _ROLES:
        raise ConfigError(f"users.{name}.role must be admin, writer or read-only, not {role!r}")
    if not _HASH.fullmatch(stored):
        raise ConfigError(
            f"users.{name}.password must be a hash, not the password itself",
            hint="make one with `tailrace hash-password`",
        )
    return User(name, role != "admin", _rights(name, role, settings)), stored


def _rights(name: str, role: str, settings: Mapping[str, str]) -> Rights:
    grants: dict[str, Grants] = {}
    for verb in ("read", "write"):
        if (text := settings.get(f"{name}.{verb}")) is None:
            continue
        if verb not in _ROLES[role]:
            hint = "an admin may do anything, and a read-only user writes nothing"
            raise ConfigError(f"users.{name}.{verb} does not go with the role {role}", hint=hint)
        try:
            grants[verb] = read_grants(text)
        except ValueError as error:
            hint = "write database.table, database.*, streams.name, streams.* or *"
            raise ConfigError(f"users.{name}.{verb} cannot hold '{error}'", hint=hint) from None
    if role == "writer" and not grants.get("write"):
        raise ConfigError(f"users.{name}.write must list what a writer may write")
    return (
        Rights(grants.get("read", frozenset()), grants.get("write", frozenset()))
        if grants
        else READ_ALL
    )


def _matches(password: str, stored: str) -> bool:
    _, cost, block_size, rounds, salt, digest = stored.split(":")
    found = _scrypt(password, bytes.fromhex(salt), int(cost), int(block_size), int(rounds))
    return hmac.compare_digest(found.hex(), digest)


def _scrypt(password: str, salt: bytes, cost: int, block_size: int, rounds: int) -> bytes:
    secret = password.encode(errors="replace")
    return hashlib.scrypt(
        secret, salt=salt, n=1 << cost, r=block_size, p=rounds, maxmem=256 << 20, dklen=32
    )
