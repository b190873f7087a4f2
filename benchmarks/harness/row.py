"""One measured row, as every script prints it and stores it."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Row:
    """One piece of work, with our figure for it and the peers' in the same unit."""

    name: str
    value: float
    unit: str = "µs"
    right: bool = True
    floor: float | None = None
    kernel: str = ""
    target: str = ""
    met: bool | None = None
    peers: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    """Further columns, by their headings."""

    @property
    def lead(self) -> float | None:
        """How many times as fast as the fastest peer."""
        return min(self.peers.values()) / self.value if self.peers else None

    def judged(self, target: str, met: bool | None) -> "Row":
        self.target, self.met = target, None if met is None else bool(met)
        return self

    def at_most(self, limit: float) -> "Row":
        return self.judged(f"{limit:.3g} {self.unit}", self.value <= limit)

    def leading_by(self, times: float | None) -> "Row":
        """Shows the lead over the fastest peer, and holds it to `times` if there is a target."""
        if self.lead:
            self.figures = {"Our lead": self.lead} | self.figures
        return self.judged(f"{times} times", self.lead and self.lead >= times) if times else self

    def attempt(self, peer: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """None for a peer that is absent or cannot do the job. One that fails is recorded."""
        try:
            return work(*arguments)
        except ModuleNotFoundError:
            return None
        except Exception as error:  # Each peer has its own kinds of error, and none may end the run.
            self.failures[peer] = f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
            return None

    def __str__(self) -> str:
        parts = [f"{self.name}: {self.value:.4g} {self.unit}", self.kernel, "" if self.right else "WRONG RESULT"]
        parts += [f"{self.floor / self.value:.0%} of the floor"] if self.floor else []
        parts += [f"{peer} {value:.4g}" for peer, value in self.peers.items()]
        parts += [f"{heading} {value:.4g}" for heading, value in self.figures.items()]
        parts += [f"{peer} failed ({why})" for peer, why in self.failures.items()]
        parts += [f"MISSES {self.target}"] if self.met is False else []
        return "; ".join(filter(None, parts))


def geometric_mean_row(name: str, leads: Iterable[float | None], target: float) -> list[Row]:
    known = [lead for lead in leads if lead]
    if not known:
        return []
    mean = statistics.geometric_mean(known)
    return [Row(f"{name}, geometric mean of {len(known)}", mean, "times").judged(f"{target} times", mean >= target)]
