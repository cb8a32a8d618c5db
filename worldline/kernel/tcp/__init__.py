"""TCP and UDP for every host of processes, as Linux has them: see tcp(7), udp(7) and socket(7).

Nothing here blocks. A host makes a `Stack` for each process and a `SocketState` for each socket,
and waits on their endpoints.
"""
