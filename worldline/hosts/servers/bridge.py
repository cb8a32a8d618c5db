"""Passes bytes between the world's TCP and a real server's Unix socket."""

from __future__ import annotations

from worldline.hosts.servers.instance import Instance, Session
from worldline.kernel.tcp.connection import Connection
from worldline.kernel.tcp.settings import KEEP_ALIVE, KEEP_ALIVE_TIMES, REUSE_ADDRESS
from worldline.machine.ambient import state

_ALL = 1 << 30


def serve(server: Instance) -> None:
    """Run as the process's main thread. The server answers within the tick, unless it waits."""
    thread = state.thread
    process, scheduler = thread.process, thread.scheduler
    if not server.is_running:
        server.start(scheduler.tick)
    options = {KEEP_ALIVE: 1} | dict(zip(KEEP_ALIVE_TIMES, server.keep_alive, strict=True))
    listener = process.stack.listen(server.port, options | {REUSE_ADDRESS: 1})
    listener.watchers.append(thread)
    sessions: dict[Connection, Session] = {}
    ended: set[Connection] = set()  # The server has been told that these clients ended.
    while True:
        if server.tick != scheduler.tick:
            server.tick = scheduler.tick
            server.settle()
        while listener.inbox:
            connection = listener.inbox.popleft()
            connection.watchers.append(thread)
            sessions[connection] = server.connect()
            server.settle()
        for connection, session in sessions.items():
            if connection.inbox or (connection.at_end and connection not in ended):
                session.write(connection.read(_ALL) if connection.inbox else b"")
                session.is_ending = connection.at_end
                if connection.at_end:
                    ended.add(connection)
                server.settle()
            if connection.is_dead:
                session.close()
                server.settle()
        for connection, session in list(sessions.items()):
            if (data := session.read()) and not connection.is_dead:
                connection.write(data, whole=True)
            if session.has_ended:
                session.close()
                connection.close()
                del sessions[connection]
        for line in server.said():
            process.console.add_line(line)
        server.confinement.check(process.name)
        thread.park(server.due(), "a client")
