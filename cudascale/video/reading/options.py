"""The reader's options."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Literal

from cudascale.core.errors import InvalidTypeError, InvalidValueError, choose, quote, refuse_unknown_options
from cudascale.plan.keywords import TensorOptions
from cudascale.plan.options import TensorSpec, parse_tensor_options
from cudascale.plan.values import as_int
from cudascale.video.model.keywords import DecodeOptions
from cudascale.video.model.spec import DecodeSpec
from cudascale.video.options import parse_decode

Framework = Literal["numpy", "torch"]


class ReadOptions(TensorOptions, DecodeOptions, total=False):
    """The options of `open`, `read` and `read_clips`."""

    framework: Annotated[Framework, "numpy (default; CuPy on a GPU) or torch."]
    track: Annotated[int, "Which of the video streams to read, counted from 0."]


@dataclass(frozen=True, kw_only=True)
class ReadSpec:
    """What a reader is to do, as checked values."""

    tensor: TensorSpec
    decode: DecodeSpec
    framework: str
    track: int
    tensor_keywords: Mapping[str, object]
    """As they were given, for a call that changes some of them."""

    def tensor_with(self, changes: Mapping[str, object]) -> TensorSpec:
        if not changes:
            return self.tensor
        for_the_reader = changes.keys() & (ReadOptions.__annotations__.keys() - _FOR_ONE_CALL)
        if for_the_reader:
            raise InvalidTypeError(f"{min(for_the_reader)} holds for the whole reader; give it to open")
        return _parse_tensor({**self.tensor_keywords, **changes}, self.framework)


_DECIDED_BY_THE_FILE = ("layout", "sample_aspect")
_FOR_ONE_CALL = TensorOptions.__annotations__.keys() - DecodeOptions.__annotations__.keys()


def parse_read_options(options: Mapping[str, object]) -> ReadSpec:
    refuse_unknown_options(options, ReadOptions.__annotations__)
    framework = choose("framework", options.get("framework", "numpy"), ("numpy", "torch"))
    if framework == "torch" and find_spec("torch") is None:
        raise InvalidValueError("framework is 'torch', but torch is not installed")
    track = as_int("track", options.get("track", 0))
    if track < 0:
        raise InvalidValueError(f"track is {quote(track)}; expected 0 or more")
    keywords = {name: value for name, value in options.items() if name in _FOR_ONE_CALL}
    return ReadSpec(
        tensor=_parse_tensor(keywords, framework),
        decode=parse_decode({"deinterlace": "off", **options}),
        framework=framework,
        track=track,
        tensor_keywords=keywords,
    )


def _parse_tensor(keywords: Mapping[str, object], framework: str) -> TensorSpec:
    if given := keywords.keys() & _DECIDED_BY_THE_FILE:
        raise InvalidValueError(f"a reader takes no {min(given)}, because the file decides it")
    spec = parse_tensor_options(**keywords)
    if spec.dtype == "bfloat16" and framework != "torch":
        raise InvalidValueError("only torch has bfloat16; add framework='torch', or use dtype='float16'")
    return spec
