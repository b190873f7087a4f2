"""The command's options, and how they become a call of `scale_files`."""

import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

import cudascale
from cudascale.cli.display import Display, Exit, complain
from cudascale.core.device import AUTO, CPU, Device
from cudascale.core.errors import Error, InvalidTypeError, InvalidValueError, one_line, quote
from cudascale.memory import devices
from cudascale.plan.keywords import option_help
from cudascale.video.io.terminal import refuse_terminal_input, refuse_terminal_output
from cudascale.video.model.keywords import FileOptions
from cudascale.video.report import FileError

_HELP = option_help(FileOptions)
_LONGEST_USAGE_ERROR = 200  # characters; click's messages repeat the whole of a wrong argument
_EXAMPLES = """\b
Examples:
  cudascale in.mov -o out.mp4 -s 720p
  cudascale in.mp4 -o 'out/{name}-{size}.mp4' -s 1080p -s 720p -s 360p
  cudascale footage/ -o 'small/{name}.mp4' -s 50% --skip-existing
  cudascale in.mp4 -o out.mp4 --scale-cuda 'w=1280:h=-2:interp_algo=lanczos'

Exit status: 0 done; 1 failed; 2 wrong usage; 3 written, but the input was damaged; 130 interrupted."""


def _parse_output(text: str) -> str:
    # The quotes that protect {name} also keep the shell from expanding ~.
    return os.path.expanduser(text) if text.startswith("~/") and not os.path.isdir("~") else text


def _parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"{quote(text)} is not KEY=VALUE, as in tune=film or matrix=bt601")
    return key, value


class _Command(click.Command):
    """A command that refuses a second value for an option that takes one, where click would keep the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                raise click.UsageError(f"{option.opts[-1]} is given {count} times, but takes one value for all outputs")
        return super().parse_args(ctx, args)


def _keyword(name: str, *short: str, metavar: str | None = None, **settings: Any) -> Callable[[Any], Any]:
    """The option for a keyword of `FileOptions`, whose value the library parses. Without a `metavar` it is a flag."""
    if metavar is None:
        settings["is_flag"] = True
    return click.option(*short, f"--{name.replace('_', '-')}", metavar=metavar, help=_HELP[name], **settings)


@click.command(
    cls=_Command, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}
)
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option(
    "-o",
    "--output",
    type=_parse_output,
    metavar="NAME",
    help="A file, a folder, or a name with {name} and {size} in it.",
)
@click.option(
    "-s", "--size", multiple=True, metavar="SIZE", help="1280x720, 1280x, x720, 720p, 4k, 50% or 1280:-2. Repeatable."
)
@_keyword("fit", metavar="MODE")
@_keyword("filter", metavar="NAME")
@_keyword("crop", metavar="L,T,W,H")
@_keyword("background", metavar="COLOUR")
@_keyword("format", metavar="NAME")
@_keyword("linear")
@_keyword("sdr")
@_keyword("deinterlace", metavar="MODE")
@click.option(
    "--source-tag",
    "source_tags",
    type=_parse_pair,
    multiple=True,
    metavar="K=V",
    help=f"{_HELP['source_tags']} Repeatable.",
)
@_keyword("scale_cuda", metavar="OPTIONS")
@_keyword("codec", metavar="NAME")
@_keyword("crf", metavar="N", type=float)
@_keyword("bitrate", metavar="RATE")
@_keyword("preset", metavar="NAME")
@click.option(
    "--encoder-option",
    "encoder_options",
    type=_parse_pair,
    multiple=True,
    metavar="K=V",
    help=f"{_HELP['encoder_options']} Repeatable.",
)
@_keyword("container", metavar="NAME")
@_keyword("drop", metavar="KIND", multiple=True)
@_keyword("device", metavar="NAME")
@_keyword("jobs", metavar="N", type=int)
@click.option("--dask", metavar="ADDRESS", help="Run on this Dask scheduler's workers, over shared storage.")
@_keyword("overwrite", "-y")
@_keyword("skip_existing")
@_keyword("dry_run")
@click.option("--json", "as_json", is_flag=True, help="Print one report a line on standard output.")
@click.option("-q", "--quiet", is_flag=True, help="Speak only of failures and damage.")
@click.option("--doctor", is_flag=True, help="Show what works on this machine, and how to fix the rest.")
@click.option("--warm-up", is_flag=True, help="Compile the common kernels ahead of time.")
@click.version_option(cudascale.__version__, message="cudascale %(version)s")
def command(
    inputs: tuple[str, ...], output: str | None, as_json: bool, quiet: bool, doctor: bool, warm_up: bool, **given: Any
) -> Exit:
    """Rescales video files and folders on an NVIDIA GPU, or on the CPU without one, and keeps everything else in
    them. An INPUT may be a URL. An INPUT or output named - is standard input or output."""
    # Options left out take the library's defaults.
    options = {name: value for name, value in given.items() if value not in (None, ()) and value is not False}
    if doctor or warm_up:
        if inputs or output:
            raise click.UsageError("--doctor and --warm-up take no files; run them on their own")
        from cudascale.cli import doctor as checks
        from cudascale.cli import warm_up as kernels

        if warm_up:
            kernels.warm_up(Device(options.get("device", AUTO)), quiet)
        return checks.examine() if doctor else Exit.DONE

    _check_usage(inputs, output, as_json, options)
    for name in ("encoder_options", "source_tags"):
        options[name] = dict(options.get(name, ()))
    device = options["device"] = Device(options.get("device", AUTO))
    if device != CPU and "dask" not in options:
        threading.Thread(target=_start_cuda, args=[device == AUTO and not quiet]).start()
    from cudascale.batch import scale_files

    with Display(quiet, as_json) as display:
        scale_files(inputs, str(output), progress=display.show_progress, on_report=display.show_report, **options)
    return display.conclude()


def _check_usage(inputs: tuple[str, ...], output: str | None, as_json: bool, options: dict[str, Any]) -> None:
    if not inputs or output is None:
        missing = "an output, given with -o" if inputs else "an input"
        raise click.UsageError(f"needs {missing}, as in: cudascale in.mov -o out.mp4 -s 720p")
    if not options.keys() & {"size", "scale_cuda", "crop", "sdr", "format"}:
        raise click.UsageError("needs a size, such as -s 720p or -s 50%; -s 100% keeps it")
    if "scale_cuda" in options and options.keys() & {"fit", "filter"}:
        raise click.UsageError("--scale-cuda sets the size and the filter, so leave out --fit and --filter")
    for key, count in Counter(key for key, _ in options.get("encoder_options", ())).items():
        if count > 1:
            raise click.UsageError(f"--encoder-option {key} is given {count} times, but takes one value")
    if output == "-" and as_json:
        raise click.UsageError("--json and -o - both need standard output; give only one")
    try:
        if output == "-":
            refuse_terminal_output()
        if "-" in inputs:
            refuse_terminal_input()
    except FileError as error:
        raise click.UsageError(str(error)) from None


def _start_cuda(may_speak: bool) -> None:
    """Starts CUDA while the pipeline is still being imported, and says so if there is a GPU that will sit idle."""
    if devices.driver_version() and (problem := devices.cuda_problem()) and may_speak:
        complain(f"using the CPU: {problem}")


def run(arguments: list[str]) -> int:
    """Runs the command and returns its exit status. Whatever goes wrong is said in one line."""
    try:
        return command.main(arguments or ["--help"], "cudascale", standalone_mode=False)
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.UsageError as error:
        complain(one_line(error.format_message(), _LONGEST_USAGE_ERROR))
        return Exit.USAGE
    except (Error, OSError) as error:
        complain(error)
        return Exit.USAGE if isinstance(error, InvalidValueError | InvalidTypeError) else Exit.FAILED
