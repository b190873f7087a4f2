# The public names. Checkers read this file, and so does lazy_loader when the package is imported.

from .batch import scale_files as scale_files
from .border import fill_border as fill_border
from .errors import DeviceError as DeviceError
from .errors import Error as Error
from .errors import InvalidTypeError as InvalidTypeError
from .errors import InvalidValueError as InvalidValueError
from .errors import OutOfMemoryError as OutOfMemoryError
from .filters import Bicubic as Bicubic
from .filters import Filter as Filter
from .filters import Lanczos as Lanczos
from .frame import Frame as Frame
from .keywords import ScaleOptions as ScaleOptions
from .keywords import TensorOptions as TensorOptions
from .scaler import Scaler as Scaler
from .scaler import scale as scale
from .tensor import TensorScaler as TensorScaler
from .tensor import to_tensor as to_tensor
from .video.files import scale_file as scale_file
from .video.read import Batch as Batch
from .video.read import read as read
from .video.report import DamagedFileError as DamagedFileError
from .video.report import FileError as FileError
from .video.report import Progress as Progress
from .video.report import Report as Report

__version__: str
