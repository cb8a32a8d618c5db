"""The Python programs of the stacks. Each answers with all that could differ between runs."""

import os
import random
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any, ClassVar

REDIS = "redis://queue"


def chance() -> str:
    return f"{os.getpid()} {time.time()} {random.random()} {uuid.uuid4()} {id(object())}"


def wsgi(environ: Any, start_response: Callable[..., Any]) -> list[bytes]:
    start_response("200 OK", [])
    return [chance().encode()]


def job() -> str:
    import redis

    redis.Redis.from_url(REDIS).rpush("done", said := chance())
    return said


async def async_job(context: Any) -> str:
    return job()


def serve_grpc() -> None:
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    methods = {"Ask": grpc.unary_unary_rpc_method_handler(lambda *_: chance().encode())}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("s", methods)]
    )
    server.add_insecure_port("0.0.0.0:8000")
    server.start()
    server.wait_for_termination()


def ask_grpc() -> None:
    import grpc

    with grpc.insecure_channel("app:8000") as channel:
        for _ in range(3):
            channel.unary_unary("/s/Ask")(chance().encode(), timeout=5)


def serve_django() -> None:
    from django.conf import settings
    from django.core.management import execute_from_command_line

    settings.configure(ROOT_URLCONF="apps", ALLOWED_HOSTS=["*"], SECRET_KEY="key")
    execute_from_command_line(["django", "runserver", "0.0.0.0:8000"])


def __getattr__(name: str) -> Any:
    """Each library is imported only by its own stack."""
    if name == "urlpatterns":
        from django.http import HttpResponse
        from django.urls import path

        return [path("", lambda request: HttpResponse(chance()))]
    if name == "celery":
        from celery import Celery

        app = globals()[name] = Celery("apps", broker=REDIS)
        app.task(name="job")(job)
        return app
    if name == "arq":
        from arq.connections import RedisSettings

        class Settings:
            functions: ClassVar = [async_job]
            redis_settings = RedisSettings.from_dsn(REDIS)

        return Settings
    raise AttributeError(name)


def enqueue(library: str) -> None:
    import redis

    store = redis.Redis.from_url(REDIS)
    for _ in range(3):
        if library == "celery":
            __getattr__("celery").send_task("job")
        elif library == "rq":
            import rq

            rq.Queue(connection=store).enqueue("apps.job")
        else:
            import asyncio

            asyncio.run(_enqueue_for_arq())
        assert store.blpop(["done"], 4), "the job was not done"


async def _enqueue_for_arq() -> None:
    import arq

    async with await arq.create_pool(arq.connections.RedisSettings.from_dsn(REDIS)) as pool:
        await pool.enqueue_job("async_job")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
