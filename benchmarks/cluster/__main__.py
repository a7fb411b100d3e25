"""Exits with 1 unless our routing computes at most half the prompt tokens that random routing does."""

import argparse
import sys

from benchmarks.cluster.measured import measure
from benchmarks.cluster.simulated import Scene, simulate

_SCENES = (
    *(Scene(replicas) for replicas in (4, 16, 64, 256)),
    Scene(64, system_prompts=100),
    Scene(64, users_each=16),
    Scene(64, users_each=32),
    Scene(64, gateways=4),
    Scene(64, gateways=4, system_prompts=100),
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--conversations", type=int, default=12)
    parser.add_argument("--simulate", action="store_true", help="larger counts, with no Ray and no model")
    flags = parser.parse_args()
    if flags.simulate:
        print("| Replicas | Users each | Gateways | System prompts | Computed | At random | Busiest | At random |")
        for scene in _SCENES:
            ours, blind = simulate(scene), simulate(scene._replace(at_random=True))
            cells = *scene[:4], f"{ours.computed:.0%}", f"{blind.computed:.0%}"
            print(f"| {' | '.join(map(str, cells))} | {ours.busiest:.2f}x | {blind.busiest:.2f}x |", flush=True)
        return 0
    computed = {}
    print("| Routing | Prompt tokens | Computed | Requests of each replica |")
    for routing, prompt_tokens, computed[routing], requests in measure(flags.conversations):
        print(f"| {routing} | {prompt_tokens:,} | {computed[routing]:,} | {str(requests)[1:-1]} |", flush=True)
    ratio = computed["affinity"] / computed["random"]
    print(f"Affinity computed {ratio:.0%} of what random routing did.")
    return int(ratio > 0.5)


sys.exit(main())
