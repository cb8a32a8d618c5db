"""A real server as a process of the world: what arrives is passed to it, and its answers back."""

from __future__ import annotations

from socket import SO_KEEPALIVE, SOL_SOCKET

from worldline.machine.ambient import state
from worldline.machine.endpoints import KEEP_ALIVE_TIMES, Connection
from worldline.services.instance import Instance, Session

_ALL = 1 << 30


def serve(server: Instance) -> None:
    """The main thread. The server takes no time to answer, unless it waits."""
    thread = state.thread
    process, scheduler = thread.process, thread.scheduler
    if not server.is_running:
        server.start(scheduler.tick)
    options = {
        (SOL_SOCKET, SO_KEEPALIVE): 1,
        **dict(zip(KEEP_ALIVE_TIMES, server.keep_alive, strict=True)),
    }
    listener = process.stack.listen(server.port, options)
    listener.watchers.append(thread)
    sessions: dict[Connection, Session] = {}
    ended: set[Connection] = set()  # Those whose end the server has been told of.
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
                ended.update([connection] * connection.at_end)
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
            process.say(line)
        thread.park(server.due(), "a client")
