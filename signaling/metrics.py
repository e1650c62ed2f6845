"""The server's Prometheus metrics, on a port of their own. They name no swarm and no member."""

import socket
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from signaling.server import Server

PREFIX = "peerd_signaling_"


class _ServerCollector(Collector):
    def __init__(self, server: Server) -> None:
        self._server = server

    def collect(self) -> Iterator[Metric]:
        switchboard, gate = self._server.switchboard, self._server.gate
        for name, meaning, level in [
            ("members", "Connections that have proved a seat.", switchboard.connections),
            ("swarms", "Swarms with a connected member.", len(switchboard.swarms)),
            ("strangers", "Connections that have yet to prove a seat.", gate.strangers),
            ("buffered_bytes", "Bytes that wait to be sent.", switchboard.budget.used_bytes),
        ]:
            yield GaugeMetricFamily(PREFIX + name, meaning, value=level)
        for name, meaning, total in [
            ("relayed_bytes", "Bytes relayed between members.", switchboard.relayed_bytes),
            ("turned_away", "Connections closed by a limit before a login.", gate.turned_away),
        ]:
            yield CounterMetricFamily(PREFIX + name, meaning, value=total)
        for name, meaning, counts, results in [
            ("logins", "Logins, by result.", self._server.logins, ("admitted", "refused")),
            ("signals", "Signals, by result.", switchboard.signals, ("forwarded", "dropped")),
        ]:
            family = CounterMetricFamily(PREFIX + name, meaning, labels=["result"])
            for result in results:
                family.add_metric([result], counts[result])
            yield family


async def serve_metrics(server: Server, listener: socket.socket) -> web.AppRunner:
    registry = CollectorRegistry()
    registry.register(_ServerCollector(server))
    ProcessCollector(registry=registry)

    async def scrape(request: web.Request) -> web.Response:
        body = generate_latest(registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner
