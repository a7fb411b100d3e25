"""The cores and memory that this process may really use, inside a container too."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil


def cores(root: Path = Path("/")) -> int:
    """Physical cores within the affinity mask and the CPU quota. Compute threads spin, so one more only slows them."""
    if hasattr(os, "sched_getaffinity"):
        topology = root / "sys/devices/system/cpu"
        allowed = os.sched_getaffinity(0)
        count = len({_read(topology / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed})
    else:
        count = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    for group in _control_groups(root, "cpu"):
        old = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(group / "cpu.max") or old).partition(" ")
        if quota.isdigit() and period.isdigit():
            count = min(count, math.floor(int(quota) / int(period)))
    return max(1, count)


def available_memory(root: Path = Path("/")) -> int:
    """Bytes that can be taken without anything being killed."""
    available = psutil.virtual_memory().available + psutil.swap_memory().free
    for group in _control_groups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            # The group's usage includes cached files, which give way.
            stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
            available = min(available, int(limit) - int(stat.get("anon", stat.get("total_rss", 0))))
    return max(0, available)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and its ancestors, of either version. A limit on any of them binds."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
