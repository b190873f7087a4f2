"""Many files at once, in this process or on a Dask cluster."""

from cudascale.batch.run import scale_files

__all__ = ["scale_files"]
