"""An import tells here what it took from a file, and what it left."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from .conversion import Reading
from .electronic import CHARGE, MULTIPLICITY
from .keys import Keys
from .labels import LABELS

ANY_FIELD = "To learn any field, use spktrain experiment=property globals.property=NAME"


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
    first_without: dict[tuple[str, str], int] = field(default_factory=dict)  # the first such frame
    frames_left_out: dict[int, str] = field(default_factory=dict)  # by their number, from 1
    states_stress_unit: bool = False
    n_at_rest: int = 0  # frames whose forces are all exactly 0
    n_graphs: int = 0  # frames that lack hydrogens, or are 2D drawings
    unjudged: list[str] = field(default_factory=list)  # labels whose sign and unit are unchecked

    def add(self, reading: Reading) -> None:
        """Count what was taken from the next frame, and what was not."""
        self.used.update(reading.used)
        for name, (key, unit) in reading.sources.items():
            self.count(LABELS[name].key, f"{key} in {unit}")
        for name, reason in reading.left_out.items():
            self.labels_left_out[name, reason] += 1
            self.first_without.setdefault((name, reason), self.n_frames + 1)
        for name in reading.weights:
            self.count(f"{name} weight", "its config_weight fields")
        if reading.state.charge:
            self.count(CHARGE, str(reading.state.charge_field))
        if reading.state.multiplicity:
            self.count(MULTIPLICITY, str(reading.state.spin_field))

    def count(self, key: str, source: str) -> None:
        """Count one more frame that has the label `key`."""
        self.counts[key] += 1
        self.sources.setdefault(key, source)

    def omissions(self) -> list[str]:
        """Return a line for each frame that was left out, or for each run with one cause."""
        lines, reasons = [], self.frames_left_out
        for first, reason in sorted(reasons.items()):
            if reasons.get(first - 1) == reason:
                continue  # It is in the run of the frame before.
            last = first
            while reasons.get(last + 1) == reason:
                last += 1
            span = f"frame {first}" if last == first else f"frames {first}-{last}"
            lines.append(f"{self.path}, {span}: {reason}")
        return lines

    def __str__(self) -> str:
        lines = [f"{self.path}: {self.n_frames} frames"]
        if self.n_isolated:
            lines[0] += f", of which isolated atoms: {self.n_isolated}"
        for key, count in self.counts.items():
            lines.append(f"  {key:<18}{count:>8} frames, from {self.sources[key]}")
        for (name, reason), count in self.labels_left_out.items():
            first = f"the first is frame {self.first_without[name, reason]}"
            lines.append(f"  left out the {name} of {count} frames, which {reason}; {first}")
        lines += [f"  left out {line}" for line in self.omissions()]
        if self.n_at_rest:
            lines.append(f"  {self.n_at_rest} frames have forces of exactly 0, which are kept")
        if self.n_graphs:
            lines.append(f"  {self.n_graphs} frames lack hydrogens or are 2D, and suit only a CCN")
        if self.unjudged:
            lines.append(
                f"  could not judge the sign and unit of the {' and the '.join(self.unjudged)}: "
                "too few comparable frames show a clear trend"
            )
        unused = [k for k in self.keys.present if k not in self.used]
        if not self.counts:
            lines.append(f"  no labels. {self.keys.listing()}")
            lines.append(f"  {ANY_FIELD}")
        elif unused:
            lines.append(f"  not used: {', '.join(unused)}")
        return "\n".join(lines)
