"""Chooses and compiles kernels as a GPU would have them, without one."""

from cuda.core import Program, ProgramOptions

import cudascale
from cudascale.backends.cuda.select.launch_plan import LaunchPlan
from cudascale.backends.cuda.select.tiling import Limits

GPUS = {
    "sm_75": Limits(False, 40, 65 << 10, 1024, 2**27, 512),
    "sm_80": Limits(True, 108, 164 << 10, 2048, 2**27, 512),
    "sm_90": Limits(True, 132, 228 << 10, 2048, 2**28, 512),
    "sm_120": Limits(True, 36, 100 << 10, 1536, 2**28, 512),
}


def choice_for(source, gpu="sm_90", kind=cudascale.Scaler, **options):
    """How this call would be launched, were the host `source` on that GPU."""
    (part,) = kind(**options)._runner.plan_for(source, None).parts
    return LaunchPlan(*part, GPUS[gpu], 0)


def cubin(source_text, gpu):
    return Program(source_text, "c++", ProgramOptions(arch=gpu, std="c++17", ftz=True)).compile("cubin").code
