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
        _refuse_unknown(changes)
        return _parse_tensor({**self.tensor_keywords, **changes}, self.framework)


_WHY_REFUSED = {
    "layout": "a reader takes no layout, because the file decides it",
    "sample_aspect": "a reader takes no sample_aspect, because the file decides it",
    "out": "a reader takes no out, because each batch gets memory of its own",
    "batch": "batch is an option of read; give the size to the reader's batches",
    "indices": "indices is an option of read; give them to the reader's get",
    **{name: f"{name} chooses frames; give it to batches or read" for name in ("start", "end", "fps")},
}
_FOR_ONE_CALL = TensorOptions.__annotations__.keys() - DecodeOptions.__annotations__.keys()


def parse_read_options(options: Mapping[str, object]) -> ReadSpec:
    _refuse_unknown(options)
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


def _refuse_unknown(options: Mapping[str, object]) -> None:
    if refused := options.keys() & _WHY_REFUSED:
        raise InvalidTypeError(_WHY_REFUSED[min(refused)])
    refuse_unknown_options(options, [name for name in ReadOptions.__annotations__ if name not in _WHY_REFUSED])


def _parse_tensor(keywords: Mapping[str, object], framework: str) -> TensorSpec:
    spec = parse_tensor_options(**keywords)
    tags = spec.color
    if tags.matrix or tags.name("range") == "limited":
        name = "matrix" if tags.matrix else "range"
        raise InvalidValueError(
            f"{name} describes the result, which is RGB; to say what the file holds,"
            f" open it with source_tags={{{name!r}: {tags.name(name)!r}}}"
        )
    if spec.dtype == "bfloat16" and framework != "torch":
        raise InvalidValueError("only torch has bfloat16; add framework='torch', or use dtype='float16'")
    return spec
