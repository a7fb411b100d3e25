"""Keeps a real server under mixed load and injected faults, and judges all that it does.

    python -m benchmarks.soak [--minutes 30] [--clients 64] [--seed 0]
    python -m benchmarks.soak --stress

Each request is first answered alone. Under load it must get the same answer, or an error that a fault explains.
The command prints a report, writes every request and sample as JSON, and exits with status 1 if a check fails.
"""
