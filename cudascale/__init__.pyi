# The public names. Checkers read this file, and so does lazy_loader when the package is imported.

from .batch import scale_files as scale_files
from .core.errors import DeviceError as DeviceError
from .core.errors import Error as Error
from .core.errors import FrameIndexError as FrameIndexError
from .core.errors import InvalidTypeError as InvalidTypeError
from .core.errors import InvalidValueError as InvalidValueError
from .core.errors import OutOfMemoryError as OutOfMemoryError
from .core.filters import Bicubic as Bicubic
from .core.filters import Filter as Filter
from .core.filters import Lanczos as Lanczos
from .memory.frame import Frame as Frame
from .plan.keywords import ScaleOptions as ScaleOptions
from .plan.keywords import TensorOptions as TensorOptions
from .scaling.border import fill_border as fill_border
from .scaling.scaler import Scaler as Scaler
from .scaling.scaler import scale as scale
from .scaling.tensor import TensorScaler as TensorScaler
from .scaling.tensor import to_tensor as to_tensor
from .video.files import scale_file as scale_file
from .video.model.info import MediaInfo as MediaInfo
from .video.model.info import TrackInfo as TrackInfo
from .video.model.info import VideoInfo as VideoInfo
from .video.model.keywords import FileOptions as FileOptions
from .video.probing import probe as probe
from .video.reading.batch import Batch as Batch
from .video.reading.clips import read_clips as read_clips
from .video.reading.options import ReadOptions as ReadOptions
from .video.reading.reader import VideoReader as VideoReader
from .video.reading.reader import open as open
from .video.reading.reader import read as read
from .video.report import DamagedFileError as DamagedFileError
from .video.report import FileError as FileError
from .video.report import Progress as Progress
from .video.report import Report as Report
from .video.writing.writer import Writer as Writer

__version__: str
