import pytest

import cudascale
from tests.video.media import inspect


@pytest.fixture
def halve(tmp_path):
    """Rescales a file, and returns what a player would find in the result, with the report."""

    def run(source, suffix=None, size="50%", device="cpu", **options):
        target = tmp_path / f"out{suffix or source.suffix}"
        report = cudascale.scale_file(source, target, size=size, device=device, overwrite=True, **options)
        found = inspect(target)
        found.path, found.report, found.notes = target, report, "; ".join(report.notes)
        return found

    return run
