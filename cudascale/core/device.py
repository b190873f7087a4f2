"""`Device`: where data lives or work is done. Its name is parsed here and nowhere else, without starting CUDA."""

import re
from functools import cache

from cudascale.core.errors import InvalidValueError, one_line, quote


class Device(str):
    """The checked name of a device: "auto", "cpu", "cuda" or "cuda:N". As a string it prints and compares as such.

    "auto" and "cuda" are requests, which `devices.resolve` turns into one of the other two.
    """

    def __new__(cls, name: object) -> "Device":
        if isinstance(name, Device):
            return name
        text = one_line(name).lower()  # A torch.device prints as such a name.
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", text):
            raise InvalidValueError(f"unknown device {quote(name)}; use auto, cpu, cuda or cuda:N")
        return super().__new__(cls, text)

    def __init__(self, name: object) -> None:
        number = self.partition(":")[2]
        self.gpu = int(number) if number else None
        """The N of "cuda:N", and otherwise None."""


AUTO = Device("auto")
CPU = Device("cpu")
CURRENT_GPU = Device("cuda")


@cache
def gpu_device(number: int) -> Device:
    return Device(f"cuda:{number}")
