from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")


@server.tool()
def stock() -> int:
    return 3


server.run("streamable-http", host="0.0.0.0", port=8000)
