"""Asks a demuxer why time is missing, where the container's chunks cannot be followed in file order."""

from contextlib import suppress

import av

from cudascale.core.geometry import MAX_PIXELS
from cudascale.video.io.handles import Handle
from cudascale.video.runtime import logs

# By FFmpeg's name for the demuxer: what it logs when it passes over damage. WTV is a file system of its own.
COMPLAINTS = {"wtv": "broken chunk"}


def complains(handle: Handle, demuxer: str) -> bool:
    """Reads the file once more, with the log on."""
    position = handle.tell()
    handle.seek(0)
    options = {"protocol_whitelist": "none"}
    try:
        with suppress(av.FFmpegError):
            with logs.capture() as log:
                container = av.open(handle, "r", demuxer, {"max_pixels": str(MAX_PIXELS)}, options)
            with container:
                packets = container.demux()
                has_more = True
                while has_more and not _holds(log, COMPLAINTS[demuxer]):
                    # GPU decoders wait while the log is on, so it is on for one packet at a time.
                    with logs.capture() as log:
                        has_more = next(packets, None) is not None
            return _holds(log, COMPLAINTS[demuxer])
        return True
    finally:
        handle.seek(position)


def _holds(log: logs.Log, words: str) -> bool:
    return any(words in message for message in logs.messages(log, av.logging.WARNING))
