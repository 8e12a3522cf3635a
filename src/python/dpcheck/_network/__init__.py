"""A script's downloads and trackers inside the fence: see Note [The fence around the network]."""

from __future__ import annotations

from . import clients, offline, tracer


def install() -> None:
    """Does nothing outside a fence. It imports none of the libraries that it adapts."""
    if tracer.ask("fenced"):
        tracer.install()
        clients.install()
        offline.install()
