"""A measured figure, what it is compared with, and whether it meets its target."""

import operator
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

_RELATIONS = {"at most": operator.le, "under": operator.lt, "at least": operator.ge}

# A relation above, and a limit.
Target = tuple[str, float]
# What "flat" and "the same" allow. Time varies more from one run to the next than memory does.
SAME_MEMORY: Target = ("at most", 1.1)
SAME_COST: Target = ("at most", 1.25)


@dataclass(frozen=True)
class Figure:
    """With a peer, the target is for the ratio of the medians; without, for the median itself."""

    name: str
    samples: list[float]
    unit: str
    target: Target | None = None
    peer: str = ""
    peer_samples: list[float] = field(default_factory=list)

    @property
    def ratio(self) -> float | None:
        return median(self.samples) / median(self.peer_samples) if self.peer else None

    @property
    def met(self) -> bool | None:
        if not self.target:
            return None
        relation, limit = self.target
        return bool(_RELATIONS[relation](median(self.samples) if self.ratio is None else self.ratio, limit))

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "median": median(self.samples), "ratio": self.ratio, "met": self.met}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Figure":
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__})
