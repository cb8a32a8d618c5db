"""A program that knows nothing of Worldline: threads, a lock, a file, a signal and sockets."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time

os.chdir(os.environ["WORLDLINE_FOLDER"])
lock = threading.Lock()


def serve(peer):
    with peer, contextlib.suppress(OSError), lock:
        if request := peer.recv(9):
            with open("log", "ab") as log:
                log.write(request)
            time.sleep(0.01)
            peer.sendall(b"%d" % os.path.getsize("log"))


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with socket.create_server(("", 7000)) as listener:
    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]]).start()
