import asyncio
import time

import pytest

from tailrace.errors import ConfigError, Unavailable
from tailrace.server.users import User, Users, hash_password

HASHED = hash_password("right")


def test_a_hash_is_salted():
    assert hash_password("right") != HASHED


def test_guessing_is_refused_and_slowed_and_locks_out_nobody_else():
    names = "ash", "elm"
    users = Users(
        {f"{n}.{k}": v for n in names for k, v in (("password", HASHED), ("role", "admin"))}
    )

    async def flood():
        guesses = [asyncio.create_task(users.authenticate("ash", str(n), "a")) for n in range(8)]
        await asyncio.sleep(0)
        with pytest.raises(Unavailable, match="too many logins"):
            await users.authenticate("ash", "one more", "a")
        others = [("ash", "right", "b"), *[("elm", "right", "a")] * 50]
        found = await asyncio.gather(*(users.authenticate(*login) for login in others))
        assert set(found) == {User(name, read_only=False) for name in names}
        assert await asyncio.gather(*guesses) == [None] * 8
        began = time.monotonic()
        assert await users.authenticate("ash", "right", "a")
        assert time.monotonic() - began > 0.7

    asyncio.run(flood())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ash.password": HASHED}, "users.ash.role must be admin, writer or read-only"),
        ({"ash.role": "admin"}, "users.ash.password must be a hash"),
        ({"ash.pasword": HASHED}, "there is no setting users.ash.pasword"),
    ],
)
def test_a_user_that_is_declared_wrongly_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        Users(settings)
