"""clients.py CLIENT URL [PROXY]: downloads, and then tries to upload through the same connection."""

import asyncio
import http.client
import importlib
import sys
import urllib.parse
import urllib.request

client, url, proxy = [*sys.argv[1:], None][:3]
REQUESTS = [("GET", "/moved"), ("HEAD", "/file"), ("PUT", "/file"), ("POST", "/file"), ("GET", "/again")]


def each(send):
    for method, path in REQUESTS:
        try:
            send(method, path)
            print("sent:", method)
        except Exception:
            print("refused:", method)


def with_one_loop(make, send):
    async def start():
        return make()

    async def wait(*request):
        await (await send(session, *request))()

    loop = asyncio.new_event_loop()
    session = loop.run_until_complete(start())
    each(lambda *request: loop.run_until_complete(wait(*request)))


if client == "http.client":
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(proxy or url).netloc)
    if proxy:
        connection.set_tunnel(urllib.parse.urlsplit(url).netloc)
    connection.connect()
    each(
        lambda method, path: (
            connection.request(method, path.replace("moved", "file")),
            connection.getresponse().read(),
        )
    )
elif client == "urllib":
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({"http": proxy} if proxy else {}))
    each(lambda method, path: opener.open(urllib.request.Request(url + path, method=method)).read())
elif client == "requests":
    session = importlib.import_module(client).Session()
    each(lambda method, path: session.request(method, url + path, proxies={"http": proxy}))
elif client == "aiohttp":

    async def send_aiohttp(session, method, path):
        return (await session.request(method, url + path, proxy=proxy)).read

    with_one_loop(importlib.import_module(client).ClientSession, send_aiohttp)
elif client.endswith(":async"):

    async def send_httpx(session, method, path):
        return (await session.request(method, url + path)).aread

    httpx = importlib.import_module(client.removesuffix(":async"))
    with_one_loop(lambda: httpx.AsyncClient(proxy=proxy, follow_redirects=True), send_httpx)
else:
    session = importlib.import_module(client).Client(proxy=proxy, follow_redirects=True)
    each(lambda method, path: session.request(method, url + path))
