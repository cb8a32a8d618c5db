from aiohttp import web


async def stock(request: web.Request) -> web.Response:
    return web.json_response({"left": 3})


app = web.Application()
app.router.add_get("/stock", stock)
web.run_app(app, port=8000)
