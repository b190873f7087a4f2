"""The command's options, and how they become a call of `scale_files`."""

import os
import re
import sys
import threading
from collections import Counter
from typing import Any

import click

import cudascale
from cudascale.cli.display import Display, Exit, complain
from cudascale.core.errors import Error, InvalidTypeError, InvalidValueError
from cudascale.memory import devices

_NUMBER = r"\s*([0-9]+\.?[0-9]*)\s*"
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


def _parse_crop(text: str) -> tuple[float, ...]:
    if match := re.fullmatch(",".join([_NUMBER] * 4), text):
        return tuple(map(float, match.groups()))
    if match := re.fullmatch(rf"{_NUMBER}x{_NUMBER}\+{_NUMBER}\+{_NUMBER}", text.lower()):
        return tuple(map(float, match.group(3, 4, 1, 2)))
    # FFmpeg's crop=W:H:X:Y has the same four numbers in another order, so colons could mean either.
    raise ValueError(f"{text!r} is not a region; write LEFT,TOP,WIDTH,HEIGHT or WIDTHxHEIGHT+LEFT+TOP")


def _parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"{text!r} is not KEY=VALUE, as in tune=film")
    return key, value


class _Command(click.Command):
    """A command that refuses a second value for an option that takes one, where click would keep the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                raise click.UsageError(f"{option.opts[-1]} is given {count} times, but takes one value for all outputs")
        return super().parse_args(ctx, args)


# The names of filters and modes are spelt out, since loading their tables would double the time that --help takes.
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
@click.option("--fit", metavar="MODE", help="When the shapes differ: pad (default), crop, inside or stretch.")
@click.option(
    "--filter", metavar="NAME", help="bicubic (default), nearest, area, bilinear, mitchell, lanczos or spline36."
)
@click.option("--crop", type=_parse_crop, metavar="L,T,W,H", help="Keep this region of the picture as shown.")
@click.option("--background", metavar="COLOUR", help="Of the bars: R,G,B, '#rrggbb', white...")
@click.option("--format", metavar="NAME", help="Pixel format, such as yuv420p10. Default: the source's.")
@click.option("--linear", is_flag=True, help="Filter in linear light.")
@click.option("--sdr", is_flag=True, help="Tone-map HDR to SDR.")
@click.option("--deinterlace", metavar="MODE", help="For interlaced frames: field (default), frame or off.")
@click.option("--scale-cuda", metavar="OPTIONS", help="FFmpeg's scale_cuda options, in place of -s and --filter.")
@click.option(
    "--codec", metavar="NAME", help="h264, hevc, av1, vp9, prores, ffv1 or an FFmpeg encoder. Default: the source's."
)
@click.option("--crf", type=float, metavar="N", help="Quality; lower is better. Default: 20 for x264, or its like.")
@click.option("--bitrate", metavar="RATE", help="Such as 800k or 2.5M, in place of --crf.")
@click.option("--preset", metavar="NAME", help="The encoder's speed preset. Default: fast for x264.")
@click.option(
    "--encoder-option",
    "encoder_options",
    type=_parse_pair,
    multiple=True,
    metavar="K=V",
    help="Such as tune=film. Repeatable.",
)
@click.option("--container", metavar="NAME", help="Where the output's name does not say. Default on a pipe: matroska.")
@click.option("--drop", multiple=True, metavar="KIND", help="Leave out audio, subtitles, attachments or metadata.")
@click.option("--device", metavar="NAME", help="auto, cpu, cuda or cuda:N. Default: auto, every GPU that works.")
@click.option("--jobs", type=int, metavar="N", help="Files, or parts of one file, at once. Default: by the machine.")
@click.option("--dask", metavar="ADDRESS", help="Run on this Dask scheduler's workers, over shared storage.")
@click.option("-y", "--overwrite", is_flag=True, help="Replace outputs that exist.")
@click.option("--skip-existing", is_flag=True, help="Pass over outputs that exist, to resume a run.")
@click.option("--dry-run", is_flag=True, help="Say what would be written, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one report a line on standard output.")
@click.option("-q", "--quiet", is_flag=True, help="Speak only of failures and damage.")
@click.option("--doctor", is_flag=True, help="Show what works on this machine, and how to fix the rest.")
@click.option("--warm-up", is_flag=True, help="Compile the common kernels ahead of time.")
@click.version_option(cudascale.__version__, message="cudascale %(version)s")
def command(
    inputs: tuple[str, ...], output: str | None, as_json: bool, quiet: bool, doctor: bool, warm_up: bool, **given: Any
) -> Exit:
    """Rescales video files and folders on an NVIDIA GPU, or on the CPU without one, and keeps everything else in
    them. An INPUT or output named - is standard input or output."""
    # Options left out take the library's defaults.
    options = {name: value for name, value in given.items() if value not in (None, ()) and value is not False}
    if doctor or warm_up:
        if inputs or output:
            raise click.UsageError("--doctor and --warm-up take no files; run them on their own")
        from cudascale.cli import doctor as checks
        from cudascale.cli import warm_up as kernels

        if warm_up:
            kernels.warm_up(options.get("device", "auto"), quiet)
        return checks.examine() if doctor else Exit.DONE

    _check_usage(inputs, output, as_json, options)
    options["encoder_options"] = dict(options.get("encoder_options", ()))
    options["drop"] = [kind.strip() for kinds in options.get("drop", ()) for kind in kinds.split(",")]
    device = devices.parse(options.get("device", "auto"))
    if device != "cpu" and "dask" not in options:
        threading.Thread(target=_start_cuda, args=[device == "auto" and not quiet]).start()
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
    if "scale_cuda" in options and options.keys() & {"size", "fit", "filter"}:
        raise click.UsageError("--scale-cuda sets the size and the filter, so leave out -s, --fit and --filter")
    for key, count in Counter(key for key, _ in options.get("encoder_options", ())).items():
        if count > 1:
            raise click.UsageError(f"--encoder-option {key} is given {count} times, but takes one value")
    if output == "-" and as_json:
        raise click.UsageError("--json and -o - both need standard output; give only one")
    if output == "-" and sys.stdout.isatty():
        raise click.UsageError("-o - would write video to the terminal; pipe it somewhere, or name a file")
    if "-" in inputs and sys.stdin.isatty():
        raise click.UsageError("- would read video from the terminal; pipe it in, or name a file")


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
        complain(error.format_message())
        return Exit.USAGE
    except (Error, OSError) as error:
        complain(error)
        return Exit.USAGE if isinstance(error, InvalidValueError | InvalidTypeError) else Exit.FAILED
