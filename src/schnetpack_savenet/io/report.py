"""An import tells here what it took from a file, and what it left."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from .conversion import Reading
from .electronic import CHARGE, MULTIPLICITY
from .formats.stated_units import is_unit_field
from .keys import Keys
from .labels import LABELS


@dataclass
class FileReport:
    """As a string, this is the report on one file."""

    path: Path
    keys: Keys
    first_row: int  # of the database, before any is removed
    n_frames: int = 0
    n_isolated: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # by the key in the database
    sources: dict[str, str] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    labels_left_out: Counter[tuple[str, str]] = field(default_factory=Counter)
    frames_left_out: dict[int, str] = field(default_factory=dict)  # by their number, from 1
    states_stress_unit: bool = False

    def add(self, reading: Reading) -> None:
        self.used.update(reading.used)
        for name, (key, unit) in reading.sources.items():
            self._count(LABELS[name].key, f"{key} in {unit}")
        for name, reason in reading.left_out.items():
            self.labels_left_out[name, reason] += 1
        for name in reading.weights:
            self._count(f"{name} weight", "its config_weight fields")
        if reading.state.charge:
            self._count(CHARGE, str(reading.state.charge_field))
        if reading.state.multiplicity:
            self._count(MULTIPLICITY, str(reading.state.spin_field))

    def _count(self, key: str, source: str) -> None:
        self.counts[key] += 1
        self.sources.setdefault(key, source)

    def omissions(self) -> list[str]:
        """Return a line for each frame that was left out, or for each run with one cause."""
        lines, items = [], enumerate(sorted(self.frames_left_out.items()))
        for (_, reason), run in groupby(items, lambda item: (item[1][0] - item[0], item[1][1])):
            numbers = [number for _, (number, _) in run]
            span = (
                f"frame {numbers[0]}" if len(numbers) == 1 else f"frames {numbers[0]}-{numbers[-1]}"
            )
            lines.append(f"{self.path}, {span}: {reason}")
        return lines

    def __str__(self) -> str:
        lines = [f"{self.path}: {self.n_frames} frames"]
        if self.n_isolated:
            lines[0] += f", of which isolated atoms: {self.n_isolated}"
        for key, count in self.counts.items():
            lines.append(f"  {key:<18}{count:>8} frames, from {self.sources[key]}")
        for (name, reason), count in self.labels_left_out.items():
            lines.append(f"  left out the {name} of {count} frames, which {reason}")
        lines += [f"  left out {line}" for line in self.omissions()]
        unused = [k for k in self.keys.present if k not in self.used and not is_unit_field(k)]
        if not self.counts:
            lines.append(f"  no labels. {self.keys.listing()}")
        elif unused:
            lines.append(f"  not used: {', '.join(unused)}")
        return "\n".join(lines)
