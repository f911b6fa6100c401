"""How often the lanes of a warp ask one bank of shared memory for different words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from numba_tc._sim.hazards import Access
from numba_tc._sim.places import Site, Vector

_BANKS, _WORD_BYTES = 32, 4


@dataclass
class LineConflicts:
    """The accesses to shared memory of one line of a kernel."""

    site: Site
    accesses: int = 0
    """One for each time that a warp ran an instruction."""
    conflicts: int = 0
    """The passes that they took beyond the fewest possible."""


class BankConflicts(dict[tuple[str, int], LineConflicts]):
    """Counts by file and line. Printing it lists the worst lines first."""

    @property
    def total(self) -> int:
        return sum(line.conflicts for line in self.values())

    def count(self, access: Access, where: Vector, lanes: Vector) -> None:
        if not access.kind.uses_banks:
            return
        site = access.site
        line = self.setdefault((site.file, site.line), LineConflicts(site))
        line.accesses += 1
        # One pass serves 128 bytes: the whole warp, or each half or quarter of it for wider accesses.
        passes = lanes // (_BANKS * _WORD_BYTES // max(where.shape[1], _WORD_BYTES))
        for number in np.unique(passes):
            words = np.unique(where[passes == number] // _WORD_BYTES)
            line.conflicts += int(np.bincount(words % _BANKS).max()) - 1

    def __str__(self) -> str:
        worst_first = sorted(self.values(), key=lambda line: -line.conflicts)
        rows = [f"{line.conflicts:9} {line.accesses:9}  {line.site}" for line in worst_first]
        return "\n".join(["conflicts  accesses  line", *rows])
