"""Values that pass between processes which need not have the same classes."""

import sys
from datetime import timedelta
from decimal import Decimal
from enum import Enum

import pytest

from worldline.hosts.remote.codec import Codec, pack, unpack


class Plan(Enum):
    NUMBER = 3
    PAIR = (1, "a")
    TIME = timedelta(seconds=5)
    PRICE = Decimal("1.5")
    LIST = [1, 2]  # noqa: RUF012


@pytest.mark.parametrize("member", Plan)
def test_a_member_of_an_enum_arrives_whatever_its_value(member):
    assert Codec().decode(unpack(pack(Codec().encode(member)))) is member


@pytest.mark.parametrize("member", Plan)
def test_a_reader_that_lacks_the_enum_gets_the_same_stand_in_each_time(member, monkeypatch):
    data, is_plain = pack(Codec().encode(member)), member in (Plan.NUMBER, Plan.PAIR)
    monkeypatch.delattr(sys.modules[__name__], "Plan")
    first, second = (Codec().decode(unpack(data)) for _ in range(2))
    assert first is second
    assert (type(first).__name__, first.name) == ("Plan", member.name)
    assert first.value == (member.value if is_plain else None)
