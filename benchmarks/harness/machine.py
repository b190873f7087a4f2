"""What the figures were measured on. The public API does not tell whether a GPU works, so only this module asks."""

import os
import platform
import re
from pathlib import Path

from cudascale.memory.devices import cuda_problem, gpu_name


def gpu_problem() -> str | None:
    return cuda_problem()


def has_gpu() -> bool:
    return not gpu_problem()


def describe() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    found = {"CPU": f"{model[1] if model else platform.machine()} ({cores} cores)", "Python": platform.python_version()}
    if has_gpu():
        found["GPU"] = gpu_name("cuda")
    return found
