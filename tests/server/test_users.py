import asyncio

import pytest

from tailrace.errors import ConfigError, Unavailable
from tailrace.server.users import User, Users, hash_password

HASHED = hash_password("right")


def test_a_hash_is_salted():
    assert hash_password("right") != HASHED


def test_a_flood_of_logins_is_refused_and_does_not_lock_out_a_known_one():
    users = Users({"ash.password": HASHED, "ash.role": "read-only"})

    async def flood():
        assert await users.authenticate("ash", "right") == User("ash", read_only=True)
        guesses = [asyncio.create_task(users.authenticate("ash", str(n))) for n in range(32)]
        await asyncio.sleep(0)
        with pytest.raises(Unavailable, match="too many logins"):
            await users.authenticate("ash", "one more")
        assert await users.authenticate("ash", "right")
        assert await guesses[0] is None

    asyncio.run(flood())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ash.password": HASHED}, "users.ash.role must be admin or read-only"),
        ({"ash.role": "admin"}, "users.ash.password must be a hash"),
        ({"ash.pasword": HASHED}, "there is no setting users.ash.pasword"),
    ],
)
def test_a_user_that_is_declared_wrongly_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        Users(settings)
