"""Shows where HDR10 greys land in 8-bit SDR, for content mastered to two different peaks."""

import cudascale

# Limited-range 10-bit PQ codes, by the light that they stand for.
GREYS = {1: 195, 26: 397, 100: 509, 203: 573, 1000: 723, 4000: 855}

print("nits".ljust(12), *(f"{nits:5}" for nits in GREYS))
for peak in (1000, 4000):
    hdr = cudascale.Frame.empty("yuv444p10", len(GREYS), 1, matrix="bt2020", transfer="pq", peak=peak)
    hdr.clear()
    hdr.planes[0][0] = list(GREYS.values())
    (sdr,) = cudascale.scale(hdr, format="rgb24", dither=False).planes
    print(f"peak {peak}".ljust(12), *(f"{code:5}" for code in sdr[0, :, 1]))
