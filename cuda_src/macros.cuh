// The macros that Python defines ahead of these files, in cudascale/backends/cuda/select/launch_plan.py and variant.py. Each set of values
// is one compiled variant, whose whole text `Variant.source()` returns. Flags are 0 or 1.
//
// A test holds this list to what Python emits. A heading in brackets names the kernels that get the macros under it.
//
// [general, tensor-core]
//   SOURCE_BYTES      the size of a source sample
//   SOURCE_IS_FLOAT   whether source samples are float16 or float32
//   TARGET_BYTES      the size of a result sample
//   TARGET_PEAK       the highest code of an integer result, or 0 for a float result
//   TARGET_SHIFT      how many bits a code is shifted left when it is stored, as in P010
//   TARGET_IS_BFLOAT  whether a 2-byte float result is bfloat16 rather than float16
//   PASSES            how many passes the launch has
//   INPUTS            the most Input structs that a pass has, counting one for an interpolated side
//   CONSTANTS         the most constants that the steps of a pass take, and at least 1
//   PASS_TYPES        the distinct PassTypes of pixels.cuh that the passes have, separated by commas
//   TRANSPOSED        whether x and y change places on the way out, for a rotation by 90 or 270 degrees
//   BARS              whether outputs outside the picture take the background colour
//   CLAMPED           whether float results are clamped to the pass's `low` and `high`
//   RAGGED            whether each item of the batch has its own Input structs, in Launch::items
//   WARPS             how many warps a block has
//   SLOTS             how many values a pixel holds while its steps run
//   LUT_LOW           the lowest argument of a look-up table
//   LUT_HIGH          the highest argument of a look-up table
//   LUT_SHIFT         how many low bits of a float argument lie within one cubic of a look-up table
//   LAYOUT_CHECKS     assertions that the structs of params.cuh match their mirrors in params.py
//
// [general]
//   FILTERED_BYTES    the shared memory that a block is launched with, for its horizontally filtered rows
//
// [tensor-core]
//   SOURCE_DEPTH      how many bits of a source sample are significant
//   SOURCE_SHIFT      how many bits a source code is shifted left in its sample
//   REGISTERS         the most registers that a thread may use
//   STAGES            how many chunks of 16 source rows shared memory holds at once
//   SPLIT             how many warps share the horizontal window of each tile
//   ALIGNED           whether addresses and strides let a lane read its four pixels with whole vector loads
//
// [tensor-core, pack]
//   TERMS             how many 16-bit numbers a value is split into: 1 or 2 halves, or 3 bfloats
