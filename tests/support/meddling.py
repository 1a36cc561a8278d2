"""A proxy to the API server, through which a test can delay, fail and repeat requests."""

import asyncio
import re
import ssl
import threading
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web

from tests.support.control_plane import free_port


def timed_out():
    return web.json_response({"message": "etcdserver: request timed out"}, status=500)


def refused(words="a webhook says no"):
    return web.json_response({"message": words}, status=403)


@contextmanager
def meddling(plane, meddle, watch_s=None):
    """Yields a kubeconfig. `meddle(request, send)` may answer a request, or return None to pass it.

    `send()` passes the request on and gives the answer. It can be called later, or twice.
    """

    async def relay(request):
        url, data = f"https://127.0.0.1:{plane.port}{request.path_qs}", await request.read()
        if watch_s:
            url = re.sub("timeoutSeconds=[0-9]+", f"timeoutSeconds={watch_s}", url)
        headers = {key: request.headers[key] for key in ("Authorization", "Content-Type")}

        def opened():
            return session.request(request.method, url, data=data, headers=headers, ssl=plane.tls)

        async def send():
            async with opened() as real:
                return web.Response(status=real.status, body=await real.read())

        if (response := await meddle(request, send)) is not None:
            return response
        if "watch" not in request.query:
            return await send()
        async with opened() as real:
            response = web.StreamResponse(status=real.status)
            with suppress(ConnectionError, aiohttp.ClientError):
                await response.prepare(request)
                async for chunk in real.content.iter_any():
                    await response.write(chunk)
            return response

    async def serve():
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.directory / "certificate", plane.directory / "key")
        runner = web.ServerRunner(web.Server(relay), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        return runner, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def stop():
        await runner.cleanup()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await session.close()

    loop, port = asyncio.new_event_loop(), free_port()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    runner, session = asyncio.run_coroutine_threadsafe(serve(), loop).result()
    try:
        yield plane.kubeconfig_for(port)
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
