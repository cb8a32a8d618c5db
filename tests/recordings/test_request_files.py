"""Procfiles, `.env`, `.http` and HAR files, as their tools write them."""

import base64
import json

import pytest

import worldline as wl
from worldline.recordings.messages import Response
from worldline.recordings.pairs import pairs_of
from worldline.recordings.procfile import read_procfile
from worldline.recordings.session import Session

SAVED = {
    "plain": lambda text: text.encode(),
    "with CR": lambda text: text.replace("\n", "\r").encode(),
    "on Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.fixture(params=SAVED)
def save(request, tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(SAVED[request.param](text))
        return tmp_path / name

    return save


def test_a_procfile_has_comments_blank_lines_and_colons(save):
    text = "# Ours\n\nweb:gunicorn app:app -b :$PORT  \n  mail-worker : rq worker\n"
    assert read_procfile(save("Procfile", text)) == {
        "web": "gunicorn app:app -b :$PORT",
        "mail-worker": "rq worker",
    }


def test_an_env_file_has_exports_quotes_and_references(save):
    text = "# Ours\nexport A=1 # one\nB='x y'\nC=\"two\nlines\"\nD=${A}2\nE\n"
    assert wl.read_env(save(".env", text)) == {"A": "1", "B": "x y", "C": "two\nlines", "D": "12"}


@pytest.mark.parametrize(
    ("read", "name", "text", "says"),
    [
        (read_procfile, "Procfile", "web: a\ngunicorn\n", "Procfile:2: this is not"),
        (read_procfile, "Procfile", "web: a\nweb: b\n", "already a process web"),
        (read_procfile, "Procfile", "worker: a\n", "no `web:` line"),
        (wl.read_env, ".env", "A=1\n\nB='open\n", r"\.env:3: this is not NAME=value"),
        (wl.read_requests, "a.http", "# Nothing\n", "has no requests"),
        (wl.read_requests, "a.http", "GET /\n###\nhello there\n", "a.http:3: this is no request"),
        (wl.read_requests, "a.http", 'POST /\n{"a": 1}\n', "an empty line before a body"),
        (wl.read_requests, "a.http", "GET {{base}}/\n", "Add a line `@base = value`"),
        (wl.read_requests, "a.http", "@a = {{a}}\nGET /{{a}}\n", "defined by itself"),
        (wl.read_requests, "a.http", "POST /\n\n< gone.json\n", "cannot read the body"),
        (wl.read_requests, "a.har", '{"log": {}}', "it lacks 'entries'"),
        (wl.read_requests, "a.har", '{"log": ', "not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(save, read, name, text, says):
    with pytest.raises(wl.InputError, match=says):
        read(save(name, text))


def sent(recording, *responses):
    """Each request as it is sent, if those before it got these responses."""
    session, found = Session(), []
    for exchange, response in zip(recording.exchanges, [*responses, None], strict=False):
        found.append(session.prepare(exchange))
        if response is not None:
            session.learn(exchange, response)
    return found


def answer(body, *headers):
    return Response(200, headers, (body if isinstance(body, str) else json.dumps(body)).encode())


VS_CODE = """\
@base = http://{{host}}/api
@host = localhost:5000

### Log in
# @name login
POST {{base}}/login HTTP/1.1
Authorization: Basic ann {{$dotenv PASSWORD}}
Content-Type: application/x-www-form-urlencoded

next=/home
&remember=1

###
@token = {{login.response.body.$.tokens[0].value}}
// A comment
PUT {{base}}/carts/{{login.response.headers.X-Cart}}
    ?note=two words
    &page=1
# Skipped: yes
Authorization: Bearer {{token}}

{
  "name": "café"
}

###
GET https://elsewhere.example/
"""


def test_an_http_file_of_vs_code(save):
    save(".env", "PASSWORD=secret\n")
    recording = wl.read_requests(save("shop.http", VS_CODE))
    assert (recording.host, recording.dropped) == ("localhost:5000", (("elsewhere.example", 1),))
    given = answer({"tokens": [{"value": "t"}]}, ("x-cart", "7"), ("Set-Cookie", "s=1; Path=/"))
    login, update = sent(recording, given)
    assert (login.target, login.body) == ("/api/login", b"next=/home&remember=1")
    assert login.header("authorization") == f"Basic {base64.b64encode(b'ann:secret').decode()}"
    assert (update.target, update.json()) == (
        "/api/carts/7?note=two%20words&page=1",
        {"name": "café"},
    )
    assert dict(update.headers) == {
        "Authorization": "Bearer t",
        "Cookie": "s=1",
        "Host": "localhost:5000",
    }
    assert [pair.after for pair in pairs_of(recording)] == [0, 1, 1]


JETBRAINS = """\
### Make one
POST {{url}}/items
Content-Type: application/json

< ./item.json

> {%
    client.test("ok", function() { client.assert(response.status === 201); });
    client.global.set("item", response.body.id);
%}

<> 2026-01-01T000000.201.json

### Remove it
DELETE /items/{{item}}
Host: localhost
Idempotency-Key: {{$uuid}}
"""


def test_an_http_file_of_jetbrains(save):
    save("http-client.env.json", '{"dev": {"url": "localhost"}, "live": {"url": "no"}}')
    save("item.json", '{"name": "{{as it is}}"}')
    make, remove = sent(wl.read_requests(save("shop.http", JETBRAINS)), answer({"id": 4}))
    assert (make.json(), remove.target) == ({"name": "{{as it is}}"}, "/items/4")
    assert len(remove.header("idempotency-key")) == 36


def entry(method, url, body="", headers=(), response="", given=(), kind="text/html", status=200):
    def listed(pairs):
        return [{"name": name, "value": value} for name, value in pairs]

    text = base64.b64encode(answer(response).body).decode()
    content = {"mimeType": kind, "encoding": "base64", "text": text}
    form = "application/json" if body.startswith("{") else "application/x-www-form-urlencoded"
    posted = {"postData": {"mimeType": form, "text": body}} if body else {}
    return {
        "startedDateTime": "2026-01-01T00:00:00.000Z",
        "request": {"method": method, "url": url, "headers": listed(headers), **posted},
        "response": {"status": status, "headers": listed(given), "content": content},
    }


def har(save, *entries):
    return wl.read_requests(save("shop.har", json.dumps({"log": {"entries": entries}}, indent=1)))


def test_a_recording_keeps_only_what_its_service_answered(save):
    recording = har(
        save,
        entry("GET", "https://www.shop.example/"),
        entry("GET", "https://api.shop.example/logo.png", kind="image/png"),
        entry("GET", "https://api.shop.example/app.css?v=1", kind="x-unknown", status=304),
        entry("GET", "data:text/plain,hello"),
        entry("OPTIONS", "https://api.shop.example/orders"),
        entry("POST", "https://api.shop.example/blocked", status=0),
        entry("POST", "https://api.shop.example/orders", headers=[(":authority", "api")]),
        *[entry("POST", "https://stats.example/collect")] * 3,
    )
    assert recording.dropped == (("www.shop.example", 1), ("stats.example", 3))
    (request,) = sent(recording)
    assert request.headers == (("Host", "api.shop.example"), ("X-Forwarded-Proto", "https"))


def test_cookies_tokens_and_ids_are_carried_into_later_requests(save):
    page = '<input type="hidden" name="csrf" value="{}"><a href="/users/{}/edit">'.format
    old = [("Cookie", "theme=dark; session=old-session-1"), ("Authorization", "Bearer old.jwt.123")]
    recording = har(
        save,
        entry("GET", "http://localhost/", response=page("old/token+1", 17)),
        entry(
            "POST",
            "http://localhost/orders",
            "csrf=old%2Ftoken%2B1&units=17",
            response={"id": 17, "jwt": "old.jwt.123"},
        ),
        entry("PUT", "http://localhost/users/17", '{"orderId": 17, "units": 17}', old),
    )
    _, order, update = sent(
        recording,
        answer(page("new/token+2", 1), ("Set-Cookie", "session=new; HttpOnly")),
        answer({"id": 2, "jwt": "new.jwt.456"}),
    )
    assert order.form == {"csrf": "new/token+2", "units": "17"}
    assert (update.target, update.json()) == ("/users/1", {"orderId": 2, "units": 17})
    assert update.header("cookie") == "theme=dark; session=new"
    assert update.header("authorization") == "Bearer new.jwt.456"


def test_two_writes_start_from_before_the_first_unless_the_second_needs_it(save):
    recording = har(
        save,
        entry("POST", "http://localhost/coupons", "code=a"),
        entry("POST", "http://localhost/orders", "a=1", response={"id": 17}),
        entry("POST", "http://localhost/refused", status=403),
        entry("DELETE", "http://localhost/orders/17"),
    )
    assert pairs_of(recording) == [(1, 1, 0), (2, 2, 1), (4, 4, 3), (1, 2, 0), (1, 4, 3), (2, 4, 3)]
