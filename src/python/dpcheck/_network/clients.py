"""Each request of Python's HTTP clients, at the lowest place that knows its method, so redirects and reused
connections are seen too."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from ..virtual_gpu._rebind import around, when_imported
from . import tracer

_PORTS = {"http": 80, "https": 443}
# The Hugging Face Hub takes this question about its files as a POST, and `load_dataset` asks it.
_HUB_QUERY = re.compile(r"/api/(models|datasets|spaces)/[^/]+(/[^/]+)?/paths-info/[^/]+")
_LAST_REQUEST = "_dpcheck_may_connect"


def _require(method: str, host: str, port: int, target: str, headers: Iterable[str] = ()) -> bool:
    """`target` is a path, or a whole URL if `host` is a proxy."""
    from urllib.parse import urlsplit  # every client has imported it, and most Pythons never do

    url = urlsplit(target)
    if url.hostname and url.scheme in _PORTS:
        host, port = url.hostname, url.port or _PORTS[url.scheme]
    if any(name.lower() == "upgrade" for name in headers):
        method = "WebSocket"
    is_download = method.upper() in ("GET", "HEAD") or (method == "POST" and bool(_HUB_QUERY.fullmatch(url.path)))
    return tracer.require(method, host, port, is_download)


def _adapt_http_client(client: Any) -> None:
    def put_request(
        original: Callable[..., None], connection: Any, method: str, url: str, *args: Any, **kw: Any
    ) -> None:
        tunnel = connection._tunnel_host, connection._tunnel_port
        host, port = tunnel if tunnel[0] else (connection.host, connection.port)
        vars(connection)[_LAST_REQUEST] = _require(method, host, port or connection.default_port, url)
        original(connection, method, url, *args, **kw)

    def connect(original: Callable[..., Any], connection: Any, *args: Any, **kwargs: Any) -> Any:
        # A connection that is opened ahead of its requests sends none unseen.
        with tracer.connecting(vars(connection).get(_LAST_REQUEST, True)):
            return original(connection, *args, **kwargs)

    around(client.HTTPConnection, "putrequest", put_request)
    around(client.HTTPConnection, "connect", connect)
    around(client.HTTPConnection, "send", connect)


def _adapt_urllib3(pools: Any) -> None:
    def open_url(original: Callable[..., Any], pool: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        with tracer.connecting(_require(method, pool.host, pool.port or _PORTS[pool.scheme], url)):
            return original(pool, method, url, *args, **kwargs)

    around(pools.HTTPConnectionPool, "urlopen", open_url)


def _adapt_httpcore(core: Any) -> None:
    def connecting(request: Any) -> Any:
        origin, headers = request.url.origin, (name.decode() for name, _ in request.headers)
        try:
            target = request.url.target.decode()
            return tracer.connecting(
                _require(request.method.decode(), origin.host.decode(), origin.port, target, headers)
            )
        except ConnectionRefusedError as refusal:
            raise core.ConnectError(str(refusal)) from refusal

    def handle(original: Callable[..., Any], pool: Any, request: Any) -> Any:
        with connecting(request):
            return original(pool, request)

    async def handle_async(original: Callable[..., Any], pool: Any, request: Any) -> Any:
        with connecting(request):
            return await original(pool, request)

    around(core.ConnectionPool, "handle_request", handle)
    around(core.AsyncConnectionPool, "handle_async_request", handle_async)


def _adapt_aiohttp(aiohttp: Any) -> None:
    async def connect(original: Callable[..., Any], connector: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        url = request.url
        try:
            anywhere = _require(request.method, url.raw_host, url.port, url.raw_path, request.headers)
        except ConnectionRefusedError as refusal:
            raise aiohttp.ClientConnectorError(request.connection_key, refusal) from refusal
        with tracer.connecting(anywhere):
            return await original(connector, request, *args, **kwargs)

    around(aiohttp.BaseConnector, "connect", connect)


_ADAPTERS = {
    "http.client": _adapt_http_client,
    "urllib3.connectionpool": _adapt_urllib3,
    "pip._vendor.urllib3.connectionpool": _adapt_urllib3,
    "httpcore": _adapt_httpcore,
    "httpcore2": _adapt_httpcore,
    "aiohttp": _adapt_aiohttp,
}


def install() -> None:
    for module, adapt in _ADAPTERS.items():
        when_imported(module, adapt)
