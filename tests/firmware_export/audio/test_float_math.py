"""The functions that stand in for the maths library."""

import numpy as np

from firmware_export.c.unit import package_text
from firmware_export.run import Workload, build


def test_they_are_within_two_units_of_the_last_place_over_all_floats():
    helpers = map(package_text, ("kernels/float_math.h", "project/audio/basics.h", "project/audio/complex.h"))
    header = "#include <stdbool.h>\n#include <stdint.h>\ntypedef int16_t mel_sample;\n" + "".join(helpers)
    specials = np.array([0, -0.0, 1, np.inf, -np.inf, np.nan, 88.72, 88.73, -103.9, -104], np.float32)
    x = np.append(np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32).view(np.float32), specials)
    body = f"""for (int i = 0; i < {x.size}; i++) {{
        const float x = ((const float *)input)[i];
        float *y = (float *)output + 3 * i;
        y[0] = float_exp(x), y[1] = float_log(x), y[2] = root_of(x);
    }}"""
    with build({"maths.h": header, "empty.c": "int unused;"}, sanitize=True) as program:
        records, _ = program.run(Workload("maths.h", "int", body, 0, 0, 12 * x.size), x.view(np.uint8)[None])
    exponentials, logarithms, roots = records.view(np.float32).reshape(-1, 3).T
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        for found, exact in ((exponentials, np.exp(wide)), (logarithms, np.log(wide))):
            np.testing.assert_allclose(found, exact.astype(np.float32), rtol=2 * 2.0**-23, atol=3e-45)
    powers = (x == 0) | ((x > 1e-37) & (x < 1e37))
    np.testing.assert_allclose(roots[powers], np.sqrt(wide[powers]), rtol=3e-7)
