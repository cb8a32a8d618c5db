"""Find the values that a response gives a client to send back: ids, tokens and cookies."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlsplit

from worldline.model.shapes import shape_of
from worldline.recordings.messages import Response, values_of

_HEADERS = re.compile(r"(?i)etag|authorization|x-.*(token|csrf|key|session).*")
_LINKS = ("href", "action", "formaction", "hx-post", "hx-put", "hx-patch", "hx-delete")

Named = tuple[str, str]  # Where a value is, and the value.


def given_values(response: Response) -> dict[str, str]:
    """Each has a name that is the same in another response to the same request."""
    counts: Counter[str] = Counter()
    found = {}
    for name, value in _values(response):
        counts[name] += 1
        found[f"{name} {counts[name]}"] = value
    return found


def cookies_set_by(response: Response) -> Iterator[Named]:
    """One that is removed has no value."""
    for header in values_of(response.headers, "set-cookie"):
        name, _, value = header.partition(";")[0].partition("=")
        is_removed = re.search(r"(?i);\s*(max-age=[0-]|expires=[^;]*1970)", header)
        yield name.strip(), "" if is_removed else value.strip()


def _values(response: Response) -> Iterator[Named]:
    yield from ((f"cookie {name}", value) for name, value in cookies_set_by(response))
    yield from ((n.lower(), value) for n, value in response.headers if _HEADERS.fullmatch(n))
    for location in values_of(response.headers, "location"):
        yield from _in_link(location)
    text = response.body.decode(errors="replace")
    if text.lstrip().startswith("<"):
        (page := _Page()).feed(text)
        yield from page.found
    with suppress(ValueError, RecursionError):
        yield from leaves_of("", json.loads(text))


def leaves_of(name: str, value: object) -> Iterator[Named]:
    """Each text and whole number in some JSON, by the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves_of(f"{name} {key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from leaves_of(name, item)
    elif type(value) in (str, int):
        yield name, str(value)
        if str(value).startswith(("/", "http://", "https://")):
            yield from _in_link(str(value))


def _in_link(link: str) -> Iterator[Named]:
    with suppress(ValueError):
        url = urlsplit(link)
        shape, parts = shape_of(url.path)
        for number, part in enumerate(parts, 1):
            yield f"{'*'.join(shape.split('*')[:number])} id", part
        yield from ((f"{shape} {name}", value) for name, value in parse_qsl(url.query))


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Named] = []
        self._select = ""  # The name of the last one.

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value for name, value in attrs if value}
        name, value = attributes.get("name", ""), attributes.get("value")
        if tag == "select":
            self._select = name
        elif tag in ("input", "option") and value:
            self.found.append((f"{name or self._select} id", value))
        elif tag == "meta" and "content" in attributes:
            self.found.append((f"meta {name}", attributes["content"]))
        for link in (attributes[each] for each in _LINKS if each in attributes):
            self.found += _in_link(link)
