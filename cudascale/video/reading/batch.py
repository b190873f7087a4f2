"""What a reader returns."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from cudascale.core.errors import InvalidTypeError


@dataclass(frozen=True, eq=False)
class Batch:
    """Some frames of a video, as one array."""

    data: Any
    """A CuPy array on the GPU and a NumPy array on the CPU, or else a torch tensor. It is never reused."""
    times: np.ndarray
    """When each frame is shown, in seconds from the start of the file."""
    indices: np.ndarray
    """Each frame's number among those that the file shows."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, _: object) -> NoReturn:
        """NumPy asks for the items too, and without this would wrap the batch in an array of one object."""
        raise InvalidTypeError("a Batch is not an array; its pixels are in batch.data")

    def __repr__(self) -> str:
        span = f", {self.times[0]:.3f} s to {self.times[-1]:.3f} s" if len(self) else ""
        return f"Batch({tuple(self.data.shape)} {self.data.dtype}{span})"
