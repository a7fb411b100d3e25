"""The routing rule as a request router of Ray Serve. Ray makes one in each gateway, for each model."""

from typing import Any

from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

from ollama_native.cluster.affinity import Affinity, Ticket

_PATIENCE = 5
"""Ray asks again if the replica has not answered its probe. So many attempts take a few seconds."""


class AffinityRouter(RequestRouter):
    def initialize_state(self, **kwargs: Any) -> None:
        self._affinity = Affinity(kwargs["parallel"])

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True  # Or Ray would ask again without ever pausing.
        ticket: Ticket | None = pending_request.kwargs.get("ticket")
        if ticket is None:
            return [candidate_replicas]
        replicas = {replica.replica_id.unique_id: replica for replica in candidate_replicas}
        chosen = ticket.replica
        if chosen not in replicas or ticket.attempts >= _PATIENCE:
            chosen = self._affinity.assign(ticket, list(replicas), avoiding=chosen)
        ticket.attempts += 1
        return [[replicas[chosen]]] if chosen else []
