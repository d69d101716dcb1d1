"""The yardstick, a proxy that does nothing: python -m tests.bench.do_nothing PORT UPSTREAM"""

import sys

import aiohttp
import uvloop
from aiohttp import web

from tests.bench.upstream import serve

HOP = {"host", "connection", "transfer-encoding"}


def passed(headers):
    return {name: value for name, value in headers.items() if name.lower() not in HOP}


async def main(port, upstream):
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), auto_decompress=False)

    async def relay(request):
        url, body = upstream + request.raw_path, await request.content.read()
        async with session.request(
            request.method, url, data=body, headers=passed(request.headers)
        ) as reply:
            if reply.content_length is not None:
                body = await reply.read()
                return web.Response(status=reply.status, body=body, headers=passed(reply.headers))
            response = web.StreamResponse(status=reply.status, headers=passed(reply.headers))
            await response.prepare(request)
            async for data in reply.content.iter_any():
                await response.write(data)
            return response

    await serve(relay, port)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
