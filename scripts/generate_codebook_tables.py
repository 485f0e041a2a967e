"""Prints core/codebook_tables.h from the gguf package: python scripts/generate_codebook_tables.py."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from gguf import quants

HEADER = """\
// The codebooks of the IQ and FP4 formats. Written by scripts/generate_codebook_tables.py from the values in the
// gguf package (MIT licence, copyright the ggml authors).
//
// A grid entry is 4 or 8 indices into the format's levels. Byte b has value b in its low nibble, b + 4 in its high one.
#pragma once

#include <cstdint>

// clang-format off
namespace ix::codebook {
"""


def array(element: str, name: str, values: Iterable[str]) -> str:
    body = textwrap.fill(", ".join(values), 120, initial_indent="  ", subsequent_indent="  ")
    return f"inline constexpr {element} {name}[] = {{\n{body}}};"


def grid_entries(quant: Any) -> list[str]:
    quant.init_grid()
    levels = np.searchsorted(quant.grid_map, quant.grid.reshape(quant.grid_shape))
    shifts = np.array([8 * (value % 4) + 4 * (value // 4) for value in range(quant.grid_shape[1])])
    return [f"0x{entry:08x}" for entry in (levels << shifts).sum(axis=1)]


def main() -> None:
    print(HEADER)
    levels = {
        "Fp4": quants.MXFP4.kvalues,
        "Iq4": quants.IQ4_NL.kvalues,
        "Iq1": quants.IQ1_S.grid_map,
        "Iq2": quants.IQ2_XXS.grid_map,
        "Iq3Xxs": quants.IQ3_XXS.grid_map,
        "Iq3S": quants.IQ3_S.grid_map,
    }
    for name, values in levels.items():
        print(array("int8_t", f"k{name}Levels", map(str, values)))
    for name in ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]:
        print("\n" + array("uint32_t", f"k{name.title().replace('_', '')}Grid", grid_entries(getattr(quants, name))))
    print("\n}  // namespace ix::codebook")


if __name__ == "__main__":
    main()
