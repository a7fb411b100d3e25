"""The routing to compare with. Ray's processes import it by name."""

import random

from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica


class RandomRouter(RequestRouter):
    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request:
            pending_request.routing_context.should_backoff = True
        return [[random.choice(candidate_replicas)]]
