"""Takes one raw NV12 buffer with padded rows, as a camera or a decoder gives it, to a letterboxed RGB picture."""

import cudascale

WIDTH, HEIGHT, PITCH, ALLOCATED_ROWS = 1920, 1080, 2048, 1088

buffer = bytearray(PITCH * ALLOCATED_ROWS * 3 // 2)
frame = cudascale.Frame.from_buffer(
    buffer, "nv12", WIDTH, HEIGHT, offsets=(0, PITCH * ALLOCATED_ROWS), pitches=(PITCH, PITCH), matrix="bt709"
)
with frame.map() as (luma, chroma):
    luma[...], chroma[...] = 63, (102, 240)  # red

scaler = cudascale.Scaler(width=640, height=640, fit="pad", background=114, format="rgb24")
(picture,) = scaler(frame).planes

print(scaler.describe(frame))
print(f"{picture.shape}: bars are {picture[0, 0].tolist()}, and the picture is {picture[320, 320].tolist()}")
