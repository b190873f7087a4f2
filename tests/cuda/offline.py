"""Chooses and compiles kernels as a GPU would have them, without one."""

from cuda.core import Program, ProgramOptions

import cudascale
from cudascale.cuda.choice import Choice
from cudascale.cuda.fusion import fused_stages
from cudascale.cuda.tiling import Limits
from cudascale.layout import scratch_layout

GPUS = {
    "sm_75": Limits(False, 40, 65 << 10, 1024, 2**27, 512),
    "sm_80": Limits(True, 108, 164 << 10, 2048, 2**27, 512),
    "sm_90": Limits(True, 132, 228 << 10, 2048, 2**28, 512),
    "sm_120": Limits(True, 36, 100 << 10, 1536, 2**28, 512),
}


def choices(source, gpu="sm_90", kind=cudascale.Scaler, **options):
    """What each launch of this call would be, were the host `source` on that GPU."""
    ((plan, *layouts),) = kind(**options)._job_for(source, options.get("crop")).parts
    stages = fused_stages(plan)
    if len(stages) > 1:
        layouts.insert(1, scratch_layout(stages[0][0].target)[0])
    return [Choice(*stage, *layouts[i : i + 2], GPUS[gpu], 0) for i, stage in enumerate(stages)]


def cubin(source_text, gpu):
    return Program(source_text, "c++", ProgramOptions(arch=gpu, std="c++17", ftz=True)).compile("cubin").code
