"""One scrape for a whole cluster: the metrics of every replica and of this gateway, told apart by a label."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from prometheus_client import exposition
from prometheus_client.metrics_core import Metric

from ollama_native.cluster.pool import Pool
from ollama_native.server.metrics import Metrics


class ClusterMetrics(Metrics):
    def __init__(self, pools: Sequence[Pool], own_id: str) -> None:
        super().__init__()
        self._pools = pools
        self._own_id = own_id
        self._loop = asyncio.get_running_loop()

    def scrape(self, accept: str) -> tuple[bytes, str]:
        surveys = [asyncio.run_coroutine_threadsafe(pool.survey("metrics"), self._loop) for pool in self._pools]
        sources = [(f"gateway-{self._own_id}", list(self.registry.collect()))]
        sources += [source for survey in surveys for source in survey.result()]
        encode, content_type = exposition.choose_encoder(accept)
        return encode(_Merged(sources)), content_type


class _Merged(NamedTuple):
    """They are not summed, since a total that fell when a replica went would read as a reset of its counter."""

    sources: Sequence[tuple[str, list[Metric]]]

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for replica, families in self.sources:
            for family in families:
                into = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                into.samples += [each._replace(labels={**each.labels, "replica": replica}) for each in family.samples]
        return merged.values()
