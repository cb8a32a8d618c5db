"""Read a HAR file, as a browser or a proxy saves it.

http://www.softwareishard.com/blog/har-12-spec/
"""

from __future__ import annotations

import base64
import os
import re
from datetime import datetime
from typing import Any
from urllib.parse import urlencode, urlsplit

from worldline.model.errors import InputError
from worldline.model.files import MIB, PathLike, read_json
from worldline.recordings.messages import Exchange, Headers, Request, Response, values_of

MAX_BYTES = 256 * MIB
_ASSET = re.compile(r"(image|font|audio|video)/|text/css|.*(javascript|wasm|font)")
# A response that says "not modified" has no type.
_ASSET_PATH = re.compile(r"\.(css|m?js|map|ico|png|jpe?g|gif|svg|webp|avif|woff2?|ttf|otf|eot)$")


def read_har(path: PathLike) -> list[Exchange]:
    """Leaves out what was never answered, preflights, and a page's images, styles and scripts."""
    data: Any = read_json(path, "HAR file", MAX_BYTES)
    try:
        entries = [entry for entry in data["log"]["entries"] if _is_wanted(entry)]
        entries.sort(key=_start_of)
        return [*map(_exchange, entries)]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else f"{error}"
        raise InputError(
            f"{os.fspath(path)} is not a HAR file: {what}. Save it again from the network panel."
        ) from None


def _start_of(entry: Any) -> float:
    started = entry.get("startedDateTime")
    return datetime.fromisoformat(started).timestamp() if started else 0


def _is_wanted(entry: Any) -> bool:
    request, response = entry["request"], entry["response"]
    kind = (response.get("content") or {}).get("mimeType") or ""
    is_asset = _ASSET.match(kind) or _ASSET_PATH.search(urlsplit(request["url"]).path)
    is_asset = is_asset and request["method"] == "GET"
    is_http = request["url"].startswith(("http://", "https://")) and response["status"] >= 200
    return is_http and request["method"] != "OPTIONS" and not is_asset


def _headers(message: Any) -> Headers:
    """Firefox joins the values of a repeated header with line breaks."""
    named = ((each["name"], each["value"]) for each in message.get("headers") or ())
    return tuple([(n, line) for n, value in named if n[:1] != ":" for line in value.splitlines()])


def _bytes(content: Any) -> bytes:
    text: str = content.get("text") or ""
    is_encoded = content.get("encoding") == "base64"
    return base64.b64decode(text) if is_encoded else text.encode(errors="surrogatepass")


def _exchange(entry: Any) -> Exchange:
    asked, answered = entry["request"], entry["response"]
    url, headers, posted = urlsplit(asked["url"]), _headers(asked), asked.get("postData") or {}
    fields = [(each["name"], each.get("value", "")) for each in posted.get("params") or ()]
    if posted.get("mimeType") and not values_of(headers, "content-type"):
        headers += (("Content-Type", posted["mimeType"]),)
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    request = Request(
        asked["method"], target, headers, _bytes(posted) or urlencode(fields).encode()
    )
    response = Response(
        answered["status"], _headers(answered), _bytes(answered.get("content") or {})
    )
    return Exchange(f"{url.scheme}://{url.netloc.rpartition('@')[2]}", request, response)
