"""A service for the tests of proxies. On SIGTERM it finishes its requests, as a good one does."""

import asyncio
import gzip
import hashlib
import os
from pathlib import Path

from aiohttp import web

routes = web.RouteTableDef()
ME = f"{os.environ['MUSTER_ATTEMPT_ID']} {os.environ.get('VERSION', '')}"


async def until_file(name):
    while not Path(name).exists():
        await asyncio.sleep(0.02)


@routes.route("*", "/")
async def who(request):
    await request.read()
    return web.Response(text=ME)


@routes.get("/slow/{name}")
async def slow(request):
    """Sends one line at once, and the other when the test makes that file."""
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(f"{ME}\n".encode())
    await until_file(request.match_info["name"])
    if "die" in request.query:
        request.transport.abort()
    await response.write(b"done\n")
    return response


@routes.put("/echo-as-it-comes")
async def echo_as_it_comes(request):
    response = web.StreamResponse()
    await response.prepare(request)
    async for chunk in request.content.iter_any():
        await response.write(chunk)
    return response


@routes.put("/digest")
async def digest(request):
    sha = hashlib.sha256()
    async for chunk in request.content.iter_any():
        sha.update(chunk)
    return web.Response(text=sha.hexdigest())


@routes.route("*", "/echo/{rest:.*}")
async def echo(request):
    seen = {"target": request.raw_path, "headers": list(request.headers.items())}
    return web.json_response(seen | {"body": (await request.read()).hex()})


@routes.get("/odd")
async def odd(request):
    headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Encoding", "gzip")]
    body = gzip.compress(b"moved", mtime=0)
    return web.Response(status=302, headers=[*headers, ("Location", "/")], body=body)


@routes.get("/hang-up")
async def hang_up(request):
    request.transport.abort()
    return web.Response()


@routes.get("/socket")
async def socket(request):
    if "forbidden" in request.query:
        raise web.HTTPForbidden
    own = web.WebSocketResponse(protocols=["two"], max_msg_size=0)
    await own.prepare(request)
    async for message in own:
        if message.data == "bye":
            await own.close(code=4321, message=b"as asked")
        else:
            await (own.send_str if isinstance(message.data, str) else own.send_bytes)(message.data)
    return own


@routes.get("/metrics")
async def metrics(request):
    return web.Response(text="answers_total 42\n")


app = web.Application()
app.add_routes(routes)
port = int(os.environ["PORT_HTTP"])
options = {"shutdown_timeout": 120, "auto_decompress": False, "access_log": None, "print": None}
web.run_app(app, host="127.0.0.1", port=port, **options)
