"""Changing one field of a message."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from worldline.faults._messages import MessageFault, message_words
from worldline.kernel.agenda import Message
from worldline.kernel.kernel import Kernel
from worldline.model.entries import Entry
from worldline.model.errors import InputError, misuse, summary
from worldline.model.faults import Effect, listed
from worldline.model.targets import MessageTarget, Site
from worldline.model.values import check_value, field_names, token


@dataclass
class Corrupt(MessageFault):
    """One field of the message is replaced by one of `values`."""

    field: str
    values: Any
    kind = "corrupt"
    effect = Effect.ALTERS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.field, str):
            raise misuse(f"Corrupt takes a field's name first, not {self.field!r}.")
        self.values = listed(self.values, "Corrupt's values")
        check_value(self.values, "Corrupt's values")

    def covers(self, site: Site) -> bool:
        return super().covers(site) and self.applies(site, (self.field, None))

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return tuple((self.field, token(value)) for value in self.values)

    @classmethod
    def applies(cls, site: Site, amount: Any) -> bool:
        return cls.suits(site) and amount[0] in field_names(type(site.body))

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: Any, message: Message) -> None:
        field, named = amount
        # A schedule names a value by its token. The declared value may be an enum or a body.
        declared = (
            value
            for fault in kernel.plan.faults
            if isinstance(fault, Corrupt) and fault.field == field
            for value in fault.values
        )
        value = next((v for v in declared if repr(token(v)) == repr(named)), named)
        try:
            body = replace(message.body, **{field: value})
        except Exception as error:
            raise InputError(
                f"{target.schema} refuses {field}={value!r} ({summary(error)}). "
                "Give Corrupt values that the body accepts."
            ) from None
        kernel.travel(message._replace(body=body))

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return entry.text("field"), entry.value("value")

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {"field": amount[0], "value": amount[1]}

    @classmethod
    def words(cls, target: MessageTarget, amount: Any, unit: str) -> str:
        return f"corrupt {message_words(target)}, setting {amount[0]} to {amount[1]!r}"
