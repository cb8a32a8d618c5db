"""Changing one field of a message."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from worldline.faults._messages import MessageFault, message_words
from worldline.model.actions import Action, Deliver
from worldline.model.entries import Entry, JsonEntry
from worldline.model.errors import InputError, misuse, summary
from worldline.model.faults import Fault, Impact
from worldline.model.filters import listed
from worldline.model.targets import Amount, Site, Target
from worldline.model.values import Body, Value, check_value, field_names, tokens_of


@dataclass
class Corrupt(MessageFault):
    """One field of the message is replaced by one of `values`."""

    field: str
    values: Value
    kind = "corrupt"
    impact = Impact.ALTERS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.field, str):
            raise misuse(f"Corrupt takes a field's name first, not {self.field!r}.")
        self.values = listed(self.values, "Corrupt's values")
        check_value(self.values, "Corrupt's values")
        self._named = tuple(tokens_of(self.values))

    def covers(self, site: Site) -> bool:
        return super().covers(site) and self.applies(site, (self.field, None))

    def amounts(self, body: Body = None) -> Sequence[Amount]:
        return tuple((self.field, name) for name, _ in self._named)

    @classmethod
    def applies(cls, site: Site, amount: Amount) -> bool:
        return cls.suits(site) and amount[0] in field_names(type(site.body))

    @classmethod
    def apply(cls, site: Site, amount: Amount, declared: Sequence[Fault]) -> Sequence[Action]:
        field, named = amount
        # A schedule names a value by its token. The declared value may be an enum or a body.
        alike = (fault for fault in declared if isinstance(fault, Corrupt) and fault.field == field)
        values = (value for f in alike for name, value in f._named if repr(name) == repr(named))
        value = next(values, named)
        try:
            return [Deliver(replace(site.body, **{field: value}))]
        except Exception as error:
            raise InputError(
                f"{type(site.body).__name__} refuses {field}={value!r} ({summary(error)}). "
                "Give Corrupt values that the body accepts."
            ) from None

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return entry.text("field"), entry.value("value")

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        return {"field": amount[0], "value": amount[1]}

    @classmethod
    def words(cls, target: Target, amount: Amount, unit: str) -> str:
        return f"corrupt {message_words(target)}, setting {amount[0]} to {amount[1]!r}"
