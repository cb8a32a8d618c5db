from websockets.sync.server import serve

with serve(lambda peer: peer.send("3"), "0.0.0.0", 8000) as server:
    server.serve_forever()
