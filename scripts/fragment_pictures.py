"""Draw the tutorial's fragment layouts into docs/images: `python -m scripts.fragment_pictures`."""

from pathlib import Path

import numpy as np

from numba_tc import mma

FOLDER = Path(__file__).parents[1] / "docs" / "images"


def pictures() -> dict[Path, str]:
    roles = {"a": np.float16, "b": np.float16, "accumulator": np.float32}
    return {
        FOLDER / f"fragment-{role}.svg": f"{mma.fragment(role, (16, 8, 16), dtype)._repr_svg_()}\n"
        for role, dtype in roles.items()
    }


if __name__ == "__main__":
    for path, picture in pictures().items():
        path.write_text(picture, encoding="utf-8")
