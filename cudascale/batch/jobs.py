"""Decides what is read and what is written, before anything starts."""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from cudascale.core.errors import InvalidValueError, one_line
from cudascale.video.formats.containers import INPUT_EXTENSIONS, extension_for
from cudascale.video.io.receipt import Receipt
from cudascale.video.io.target import is_device_or_pipe
from cudascale.video.io.urls import file_name_in, is_url, name_of
from cudascale.video.model.sizes import Size
from cudascale.video.model.spec import FileSpec
from cudascale.video.report import FileError, Report

PIPE = "-"
_LONGEST_NAME = 200  # characters that a message repeats
_FIELD = re.compile(r"\{(name|size)\}")
_SIZE_IN_NAME = re.compile(r"\d+[x:]-?\d+|\d+[pkx%]|x\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    """One input, and each (target, size) to make from it. The option `jobs` says how much work runs at once."""

    source: str
    """A path, or a URL that may hold credentials."""
    outputs: tuple[tuple[str, Size | None], ...]

    @property
    def name(self) -> str:
        """What reports and errors call the input."""
        return name_of(self.source)

    def __repr__(self) -> str:
        """Dask logs a failed task's arguments."""
        return f"Job({self.name!r}, {self.outputs!r})"


class _Input(NamedTuple):
    """A file to read, named outright or found in a folder."""

    path: str
    subfolder: str | None = None
    """Where it lies below the folder that it was found in. None for a file that was named outright."""

    @property
    def name(self) -> str:
        return name_of(self.path)


def plan_jobs(
    sources: Sequence[str], template: str, sizes: Mapping[str, Size], spec: FileSpec
) -> tuple[list[Job], list[Report]]:
    """The jobs to run, and reports for what is passed over. Refuses a plan in which one file would replace another.

    `sizes` holds each size by the text that stands for {size}. With none, each input has one output.
    """
    if PIPE in sources and len(sources) > 1:
        raise InvalidValueError("standard input (-) cannot be read together with other inputs")
    folders = {source for source in sources if source != PIPE and os.path.isdir(source)}
    labels: list[str | None] = [*sizes] or [None]
    names = _Template(template, labels, spec.container, many=len(sources) > 1 or bool(folders))

    inputs: dict[tuple[str, str], _Input] = {}
    passed_over: list[Report] = []
    for source in sources:
        for found in _search(source, names.folder, passed_over) if source in folders else [_Input(source)]:
            # A file that is named twice is done once.
            inputs.setdefault((os.path.realpath(found.path), names.expand(found, "")), found)
    if folders and not inputs and not passed_over:
        raise FileError(
            f"found no video files in {one_line(', '.join(sources), _LONGEST_NAME)}; "
            "name the files if their extension is unusual"
        )

    originals = _without_outputs(list(inputs.values()), names, labels, spec.overwrite, passed_over)
    planned = [
        Job(found.path, tuple((names.expand(found, label), sizes[label] if label else None) for label in labels))
        for found in originals
    ]
    _refuse_clashes(planned)
    return _without_refused(planned, template, folders, spec, passed_over), passed_over


class _Template:
    """An output name with {name} and {size} in it, or a folder. Other braces are ordinary characters."""

    def __init__(self, text: str, sizes: Sequence[str | None], container: str | None, many: bool) -> None:
        if not text:
            raise InvalidValueError("the output's name is empty")
        if "{size}" in text and None in sizes:
            raise InvalidValueError(
                f"the output {one_line(text, _LONGEST_NAME)} has {{size}} in it, but no size was given"
            )
        is_bare = many and not PurePath(text).suffix and not _FIELD.search(text)
        self.is_folder = text != PIPE and (text.endswith(os.sep) or os.path.isdir(text) or is_bare)
        if self.is_folder:
            needed = {"{name}": True, "{size}": len(sizes) > 1}
            fields = [field for field, is_needed in needed.items() if is_needed and field not in text]
            text = os.path.join(text, "-".join(fields) or "{name}")
        self.text = text
        self._extension = extension_for(container) if container else None
        # The deepest folder that holds every output.
        self.folder = os.path.dirname(_FIELD.split(text)[0])

    def expand(self, found: _Input, size: str | None) -> str:
        source = _file_name(found.path)
        values = {"name": source.stem, "size": size or ""}
        # Subfolders go just above the first part of the path that holds the name.
        start = self.text.partition("{name}")[0].rfind(os.sep) + 1
        head, tail = (_FIELD.sub(lambda field: values[field[1]], t) for t in (self.text[:start], self.text[start:]))
        mirrored = found.subfolder + os.sep if found.subfolder and "{name}" in self.text else ""
        return head + mirrored + tail + (self._extension or source.suffix if self.is_folder else "")


def _file_name(source: str) -> PurePath:
    """What an output's name is made from."""
    if is_url(source):
        return PurePath(file_name_in(source))
    return PurePath("stdin.mkv" if source == PIPE else name_of(source))


def _search(folder: str, output_folder: str, passed_over: list[Report]) -> Iterator[_Input]:
    """Video files at any depth, in order. Hidden ones are other programs' scraps, or our own unfinished outputs."""

    def report(error: OSError) -> None:
        passed_over.append(Report(error.filename, "", "failed", notes=(f"cannot list this folder: {error.strerror}",)))

    seen = {os.path.realpath(folder), os.path.realpath(output_folder)}
    for parent, subfolders, files in os.walk(folder, onerror=report, followlinks=True):
        candidates = sorted(subfolders)
        subfolders.clear()  # `os.walk` enters only those that are put back.
        for name in candidates:
            if not name.startswith(".") and (real := os.path.realpath(os.path.join(parent, name))) not in seen:
                seen.add(real)
                subfolders.append(name)
        below = os.path.relpath(parent, folder)
        for name in sorted(files):
            if not name.startswith(".") and PurePath(name).suffix.lower() in INPUT_EXTENSIONS:
                path = os.path.join(parent, name)
                if refusal := _refuse_unless_file(path):
                    passed_over.append(refusal)
                else:
                    yield _Input(path, "" if below == os.curdir else below)


def _refuse_unless_file(path: str) -> Report | None:
    """Opening a FIFO or a device may wait for ever. A broken link is a failure, because a video may be missing."""
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            return None
    except OSError as error:
        what = "the link cannot be followed" if os.path.islink(path) else "the input cannot be opened"
        return Report(path, "", "failed", notes=(f"{what}: {error.strerror}",))
    return Report(path, "", "skipped", notes=("it is a pipe, socket or device, which is read only if it is named",))


def _without_outputs(
    inputs: list[_Input], names: _Template, sizes: Sequence[str | None], overwrite: bool, passed_over: list[Report]
) -> Iterator[_Input]:
    """Leaves out what an earlier run of the same command wrote beside its inputs, at these sizes or at others."""
    makers: dict[str, tuple[_Input, str]] = {}
    for found in inputs:
        for size in *sizes, "{size}":
            target = names.expand(found, size)
            if target != PIPE and (real := os.path.realpath(target)) != os.path.realpath(found.path):
                makers[real] = found, target

    for found in inputs:
        real = os.path.realpath(found.path)
        if real in makers:
            maker, target = makers[real]
            # Each of these says that the file may well be an original, such as a.mp4 beside a.mov.
            is_doubtful = (
                found.subfolder is None
                or os.path.islink(target)
                or os.path.islink(found.path)
                or real == os.path.realpath(names.expand(found, sizes[0]))
            )
            if not is_doubtful:
                continue
            if overwrite:
                raise InvalidValueError(
                    f"{maker.name} would be written over {found.name}, which is an input too; choose another output"
                )
        elif found.subfolder is not None and (alike := next(filter(makers.get, _with_any_size(real)), None)):
            maker, _ = makers[alike]
        else:
            yield found
            continue
        passed_over.append(Report(found.name, "", "skipped", notes=(f"its name is that of an output of {maker.name}",)))


def _without_refused(
    planned: list[Job], template: str, folders: set[str], spec: FileSpec, passed_over: list[Report]
) -> list[Job]:
    """Fails each output whose name is taken by something that must be left alone."""
    roots = [os.path.realpath(folder) for folder in folders]
    kept = []
    for job in planned:
        outputs = []
        for target, size in job.outputs:
            if cause := _why_refused(job.source, target, template, roots, spec):
                passed_over.append(Report(job.name, target, "failed", notes=(cause,)))
            else:
                outputs.append((target, size))
        if outputs:
            kept.append(Job(job.source, tuple(outputs)))
    return kept


def _why_refused(source: str, target: str, template: str, roots: list[str], spec: FileSpec) -> str | None:
    if target == PIPE:
        return None
    # Opening a FIFO waits for a reader, and writing to a device may destroy what is on it.
    if target != template and is_device_or_pipe(target):
        return "a pipe, socket or device has this name, and is written to only if it is named as the one output"
    is_inside = any(map(PurePath(os.path.realpath(target)).is_relative_to, roots))
    if spec.overwrite and is_inside and _may_be_original(target, source, spec):
        return (
            "a file among the inputs has this name and may be an original, so it is left alone; "
            "move or delete it, or choose another output"
        )
    return None


def _may_be_original(target: str, source: str, spec: FileSpec) -> bool:
    if not os.path.isfile(target) or not os.path.getsize(target):
        return False
    if os.path.realpath(target) == os.path.realpath(source):
        return False  # `Target.check` refuses this in plainer words.
    if (expected := Receipt.for_source(source, target)) is None:
        return True
    if (receipt := Receipt.read(target)) and receipt.path == expected.path:
        return False
    from cudascale.video.existing import looks_made_from  # PyAV loads only when it is needed.

    return not looks_made_from(source, target, spec)


def _with_any_size(path: str) -> Iterator[str]:
    for size in _SIZE_IN_NAME.finditer(path):
        yield path[: size.start()] + "{size}" + path[size.end() :]
        yield path.replace(size[0], "{size}")


def _refuse_clashes(planned: list[Job]) -> None:
    writers: dict[str, Job] = {}
    for job in planned:
        for target, _ in job.outputs:
            if (other := writers.get(real := os.path.realpath(target))) is None:
                writers[real] = job
            elif target == PIPE:
                raise InvalidValueError("standard output (-) can take only one input at one size")
            elif other is job:
                raise InvalidValueError(f"several sizes would be written to {target}; put {{size}} in the output")
            else:
                same_name = _file_name(other.source).stem == _file_name(job.source).stem
                fix = "rename one, or give each its own command" if same_name else "put {name} in the output"
                raise InvalidValueError(f"{other.name} and {job.name} would both be written to {target}; {fix}")
