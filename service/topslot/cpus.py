"""How many cores this process may really use."""

import os
from collections.abc import Iterator
from pathlib import Path


def cpu_limit(cgroup: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The least of the cores that the process may run on and the quotas of its control groups, at least 1."""
    cores = os.process_cpu_count() or 1
    groups = [line.split(":", 2) for line in membership.read_text().splitlines()] if membership.exists() else []
    own = {controller: path for _, controllers, path in groups for controller in controllers.split(",")}
    version_2 = _quotas(cgroup, own.get("", "/"), ["cpu.max"])
    version_1 = _quotas(cgroup / "cpu", own.get("cpu", "/"), ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return max(min([cores, *version_2, *version_1]), 1)


def _quotas(root: Path, group: str, names: list[str]) -> Iterator[int]:
    """In cores, for a group and each one above it, as systemd's CPUQuota may be set on any."""
    below_root = Path(group.lstrip("/"))
    for folder in (root / path for path in (below_root, *below_root.parents)):
        if (folder / names[0]).exists():
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            if quota.isdigit():  # "max" or "-1" when there is no quota
                yield int(quota) // int(period)
