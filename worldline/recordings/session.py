"""Carries what earlier responses gave into later requests, in place of what a file has."""

from __future__ import annotations

import base64
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, urlencode

from worldline.recordings.given_values import cookies_set_by, given_values
from worldline.recordings.http_variables import filled_in_world, value_in
from worldline.recordings.messages import Exchange, Request, Response, values_of

MIN_TOKEN = 8  # A shorter value may be in a request by chance, so it must stand where an id would.
_ID = re.compile(r"(?:(?:^|[\W_])(?i:ids?|pk|number|code)|(?<=[a-z])I[dD]s?)(?: \d+)?$")
_SAFE_IN_TARGET = "%/?&=:@!$'()*+,;~[]"
# These belong to the recording's own connection, or to its browser's cache.
_NOT_SENT = frozenset(
    """
    accept-encoding connection content-length cookie expect if-modified-since if-none-match
    keep-alive proxy-connection te transfer-encoding upgrade
    """.split()
)


@dataclass
class Session:
    """It is plain JSON, so that one role can hand it to another."""

    cookies: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    tokens: dict[str, str] = field(default_factory=dict)  # The live one for each recorded one.
    # For each recorded id, the live ones that stand for it, each after the words that led to it.
    ids: dict[str, list[list[str]]] = field(default_factory=dict)

    def learn(self, exchange: Exchange, live: Response) -> None:
        self.cookies |= cookies_set_by(live)
        for name, locator in exchange.variables or ():
            if (value := value_in(live, locator)) is not None:
                self.variables[name] = value
        if exchange.response is not None:
            self.take(exchange, given_values(exchange.response), given_values(live))

    def take(self, exchange: Exchange, recorded: dict[str, str], live: dict[str, str]) -> None:
        """Let each live value stand for the recorded one of its name."""
        sent = repr(exchange.request)
        for name, then, now in ((n, recorded[n], live[n]) for n in recorded if n in live):
            if len(then) < MIN_TOKEN and _ID.search(name):
                self.ids.setdefault(then, []).append([f"{exchange.request.path} {name}", now])
            elif len(then) >= MIN_TOKEN and " " not in then and then not in sent:
                self.tokens[then] = now

    def prepare(self, exchange: Exchange) -> Request:
        """The request as it is to be sent now."""
        request, is_template = exchange.request, exchange.variables is not None
        jar = "; ".join(values_of(request.headers, "cookie")).split(";")
        cookies = {
            n.strip(): value for n, is_set, value in (c.partition("=") for c in jar) if is_set
        }
        for name, then in cookies.items():  # A page's script may copy one into a header.
            if len(then) >= MIN_TOKEN and self.cookies.get(name) and not is_template:
                self.tokens[then] = self.cookies[name]

        def live(text: str) -> str:
            return filled_in_world(text, self.variables) if is_template else self._with_tokens(text)

        request = self._with_ids(request) if self.ids else request
        headers = [(n, live(v)) for n, v in request.headers if n.lower() not in _NOT_SENT]
        headers = [(name, _encoded_credentials(name, value)) for name, value in headers]
        cookies = {name: live(value) for name, value in cookies.items()} | self.cookies
        if cookie := "; ".join(f"{name}={value}" for name, value in cookies.items() if value):
            headers.append(("Cookie", cookie))
        if exchange.host and request.header("host") is None:
            headers.append(("Host", exchange.host))
        if exchange.origin.startswith("https:"):  # As the router in front of a service says it.
            headers.append(("X-Forwarded-Proto", "https"))
        body = live(request.body.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        target = quote(live(request.target), _SAFE_IN_TARGET)
        return Request(request.method, target, tuple(headers), body)

    def _with_tokens(self, text: str) -> str:
        spellings = {
            spell(then): spell(now)
            for then, now in self.tokens.items()
            for spell in (quote_plus, str)
            if then != now and spell(then) in text
        }
        pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        return re.sub(pattern, lambda found: spellings[found[0]], text) if spellings else text

    def _with_ids(self, request: Request) -> Request:
        path, mark, query = request.target.partition("?")
        parts = path.split("/")
        live = [self._id(part, parts[n - 1], is_id=True) for n, part in enumerate(parts)]
        request = request._replace(target="/".join(live) + mark + self._in_form(query))
        with suppress(ValueError, RecursionError):
            if request.is_form:
                return request._replace(body=self._in_form(request.body.decode()).encode())
            if (now := self._in_json("", then := request.json())) != then:
                return request._replace(body=json.dumps(now).encode())
        return request

    def _in_form(self, text: str) -> str:
        then = parse_qsl(text, keep_blank_values=True)
        now = [(name, self._id(value, name)) for name, value in then]
        return text if now == then else urlencode(now)

    def _in_json(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._in_json(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._in_json(name, item) for item in value]
        if type(value) not in (str, int) or (live := self._id(str(value), name)) == str(value):
            return value
        return int(live) if type(value) is int and live.isdecimal() else live

    def _id(self, then: str, name: str, is_id: bool = False) -> str:
        """Prefer an id that came with this word: `order_id` and `/orders/7` take an order's."""
        known = self.ids.get(then, [])
        stem = _ID.sub("", name).lower().removesuffix("s")
        named = [now for words, now in known if len(stem) > 1 and stem in words.lower()]
        others = [now for _, now in known] if is_id or _ID.search(name) else []
        return (named or others or [then])[-1]


def _encoded_credentials(name: str, value: str) -> str:
    """An `.http` file may give them as `Basic user password`, or as `Basic user:password`."""
    plain = re.fullmatch(r"(?i)basic +([^\s:]+)[ :]+(.*)", value)
    if name.lower() != "authorization" or plain is None:
        return value
    return "Basic " + base64.b64encode(f"{plain[1]}:{plain[2]}".encode()).decode()
