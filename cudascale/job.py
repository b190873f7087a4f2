"""A request bound to the shapes and strides of one source and one result. Only addresses change between calls."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from cudascale import arrays
from cudascale.arrays import HOST, TORCH, Shape
from cudascale.errors import InvalidTypeError, InvalidValueError
from cudascale.formats import array_format
from cudascale.frame import Frame
from cudascale.layout import Layout
from cudascale.operands import Axes, Operand, frame_axes, frame_layout
from cudascale.options import Options, Rgb
from cudascale.plan import Picture, Plan, make_plan
from cudascale.tags import Color

_TENSOR_FAMILIES = {1: "gray", 3: "rgb", 4: "rgb"}


class Part(NamedTuple):
    """What an executor is given. A job has one, unless an array has more channels than a plan takes."""

    plan: Plan
    source: Layout
    target: Layout


class Job:
    def __init__(self, options: Options, source: Operand, color: Color, out: Operand | None) -> None:
        self.source, self._options, self._out = source, options, out
        self.kind, self.home = source.metas[0][:2]
        self.crop, self.is_given_out = options.crop, out is not None
        self.writes_torch = out is not None and any(meta.kind is TORCH for meta in out.metas)
        self._blank: Frame | None = None  # a result without its planes
        if source.format and options.layout:
            raise InvalidValueError("layout applies to arrays; a frame's format already says how it is stored")
        if not source.format and (options.conversion.format or any(options.conversion.color)):
            raise InvalidValueError(
                "format and colour tags apply to frames; wrap the array, as in Frame([array], 'rgb24')"
            )
        self._axes = frame_axes(source)[0] if source.format else Axes.of(source.metas[0], options.layout)
        self.batch = self._axes.n[0] if "n" in self._axes.names else None
        if options.conversion.tensor:
            self.parts = [self._tensor_part(color)]
        else:
            self.parts = [self._frame_part(color)] if source.format else list(self._array_parts())
        self.color = self.parts[0].plan.result.color
        stays = options.device == "auto" or (options.device == "cuda" and self.home != HOST)
        self.device = self.home if stays else arrays.device_number(options.device)
        # For each pair of buffers, the open range of (source address - result address) in which they may overlap.
        self._near = [
            (i, j, theirs.span[0] - mine.span[1], theirs.span[1] - mine.span[0])
            for i, mine in enumerate(source.metas)
            for j, theirs in enumerate(out.metas if out and self.batch != 0 else ())
        ]

    @cached_property
    def programs(self) -> list[Any]:
        if self.batch == 0:
            return []
        if self.device == HOST:
            from cudascale import cpu

            return [cpu.Program(*part) for part in self.parts]
        from cudascale import cuda

        return [cuda.Program.prepare(*part, self.device) for part in self.parts]

    def describe(self) -> str:
        if self.device == HOST:
            executor = "cpu"
        else:
            executor = ", ".join(dict.fromkeys(program.choice.variant.kernel for program in self.programs))
            executor += f" kernel on cuda:{self.device}"
        return f"{self.parts[0].plan.describe()}\nrun by the {executor}"

    def allocate(self) -> tuple[Any, Sequence[int]]:
        """A new result, and its addresses."""
        kind = self.kind
        planes = [kind.empty(meta.shape, meta.sample, self.home) for meta in self.target.metas]
        addresses = tuple(map(kind.address, planes))
        if not self.target.format:
            return planes[0], addresses
        if self._blank is None:
            self._blank = Frame.wrap(list(map(arrays.adopt, planes)), self.target.format, self.color).over((), ())
        return self._blank.over(planes, addresses), addresses

    def refuse_overlap(self, source: Sequence[int], target: Sequence[int]) -> None:
        for i, j, low, high in self._near:
            if low < source[i] - target[j] < high and arrays.overlap(
                source[i], self.source.metas[i], target[j], self.target.metas[j]
            ):
                raise InvalidValueError(
                    "out overlaps the source; scaling cannot be done in place, so give it its own memory"
                )

    def _picture(self, color: Color) -> Picture:
        assert self.source.format
        return Picture(self.source.format, self._axes.w[0], self._axes.h[0], color)

    def _frame_part(self, color: Color) -> Part:
        picture = self._picture(color)
        plan = make_plan(picture, self._options.conversion.format or picture.format, self._options)
        result, lead = plan.result, () if self.batch is None else (self.batch,)
        shapes = [lead + shape for shape in result.format.plane_shapes(result.width, result.height)]
        self._settle_target(result.format, shapes, result.format.sample)
        return Part(plan, frame_layout(self.source), frame_layout(self.target))

    def _array_parts(self) -> Iterator[Part]:
        options, source, sample = self._options, self._axes, self.source.metas[0].sample
        size = options.framing.place(source.w[0], source.h[0], options.crop, (1, 1)).size
        self._settle_target(None, [source.shape(*size)], sample)
        target, channels = Axes.named(self.target.metas[0], source.names), source.c[0]
        background, linear = options.conversion.background or (0.0,), options.conversion.linear
        if isinstance(background, Rgb):
            background = background.levels(channels, array_format("array", sample, 1, False).peak)
            options = options._replace(conversion=options.conversion._replace(background=background))
        if len(background) not in (1, channels):
            raise InvalidValueError(
                f"background has {len(background)} values for {channels} channel(s); give one, or one each"
            )
        alike = len(background) == 1 and not (linear and channels in (2, 4))
        if alike and source.is_a_batch_of_planes and target.is_a_batch_of_planes:
            source, target, channels = source.as_batch_of_planes(), target.as_batch_of_planes(), 1
        together = 1 if linear and channels > 4 else 4  # In linear light, a fourth channel would be taken for alpha.
        for first in range(0, channels, together):
            group = range(first, min(first + together, channels))
            if len(background) > 1:
                options = options._replace(
                    conversion=options.conversion._replace(background=background[first : group.stop])
                )
            before, after = (array_format("array", sample, len(group), axes.interleaved) for axes in (source, target))
            plan = make_plan(Picture(before, source.w[0], source.h[0]), after, options)
            yield Part(plan, source.layout(group), target.layout(group))

    def _tensor_part(self, color: Color) -> Part:
        tensor, axes = self._options.conversion.tensor, self._axes
        assert tensor
        if tensor.sample == "bfloat16" and (self._out or self.source).metas[0].kind is not TORCH:
            raise InvalidTypeError("only torch has bfloat16; pass torch tensors, or use dtype='float16'")
        if self.source.format:
            picture, layout = self._picture(color), frame_layout(self.source)
        elif family := _TENSOR_FAMILIES.get(axes.c[0]):
            pixel_format = array_format(family, self.source.metas[0].sample, axes.c[0], axes.interleaved)
            picture, layout = Picture(pixel_format, axes.w[0], axes.h[0]), axes.layout(range(axes.c[0]))
        else:
            raise InvalidValueError(f"to_tensor takes 1, 3 or 4 channels (gray, RGB or RGBA), not {axes.c[0]}")
        plan = make_plan(picture, array_format("rgb", tensor.sample, 3, tensor.order == "hwc"), self._options)
        names = "n" * (self.batch is not None) + tensor.order
        shape = axes._replace(names=names, c=(3, 0)).shape(plan.result.width, plan.result.height)
        self._settle_target(None, [shape], tensor.sample)
        order = range(3) if tensor.channels == "rgb" else range(2, -1, -1)
        return Part(plan, layout, Axes.named(self.target.metas[0], names).layout(order))

    def _settle_target(self, pixel_format: Any, shapes: list[Shape], sample: str) -> None:
        """Takes `out` as the result if it can hold it, and without one describes the result to allocate."""
        wanted, out = Operand.dense(pixel_format, shapes, sample, self.kind, self.home), self._out
        self.target = out or wanted
        if out is None:
            return
        if str(out) != str(wanted):
            sized = self._options.framing.width or self._options.framing.height
            raise InvalidValueError(
                f"out is {out}, but the result is {wanted}" + "; pass width and height" * (not sized)
            )
        for meta in out.metas:
            if meta.device != self.home:
                places = map(arrays.device_name, (meta.device, self.home))
                raise InvalidValueError("out is on {}, but the source is on {}; put them on one device".format(*places))
            if not meta.writable:
                raise InvalidValueError("out is read-only; pass memory that can be written")
            if self.batch != 0 and any(
                length > 1 and not stride for length, stride in zip(meta.shape, meta.strides, strict=True)
            ):
                raise InvalidValueError("out is broadcast, so its pixels share memory; pass an array of its own")
            arrays.check_samples(meta._replace(sample=sample.replace("bfloat", "float")), "out")
