"""Each program's kernels are held against plain torch before their first use on a device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ..loop import Loop
from ..pairs import Pairs
from ..program import Place, Program
from ..spline import Spline
from .loop import AtomLoop, GpuLoop, PairLoop

_FAULTS: dict[torch.device, str] = {}


def fault_on(device: torch.device) -> str | None:
    """Say why Triton's kernels cannot be used on `device`, if they have failed there."""
    return _FAULTS.get(device)


@dataclass
class CheckedLoop(Loop):
    """After a kernel has failed, this reports it and finishes the call in plain torch."""

    loop: GpuLoop
    first_rows: Tensor
    report: Callable[[str], None]

    def run(self, program: Program, inputs: Sequence[Tensor | None], like: Tensor) -> list[Tensor]:
        if like.device not in _FAULTS:
            if not (fault := _check(program, like.device, like.dtype)):
                return self.loop.run(program, inputs, like)
            _FAULTS[like.device] = f"Triton's do not work on {like.device} ({fault})"
        self.report(_FAULTS[like.device])
        return self.loop.run_in_torch(program, inputs, like)


def loops(
    pairs: Pairs, n_rows: int, spline: Spline | None, report: Callable[[str], None]
) -> tuple[CheckedLoop, CheckedLoop]:
    """Return the loops over the atoms and over the pairs of a batch.

    Args:
        pairs: those of the batch.
        n_rows: the number of rows in a table.
        spline: what gives each pair's first row; without one, that is row 0.
        report: this is called with the cause if a kernel fails.
    """
    n_atoms, n_pairs = pairs.n_atoms, len(pairs.i)
    distances = torch.linalg.vector_norm(pairs.vectors.detach(), dim=1)
    rows = spline.first_rows(distances) if spline else torch.zeros_like(pairs.i)
    records = torch.stack([torch.arange(n_pairs, device=rows.device), pairs.i, pairs.j, rows], 1)
    ends = records[:, 1:3]
    torch._assert_async(((ends >= 0) & (ends < n_atoms)).all(), "a pair's atom is out of range")
    is_far, n_first_rows = distances >= pairs.cutoff, spline.n_intervals if spline else 1
    own = (
        AtomLoop(n_atoms, n_atoms, 0),
        PairLoop(n_pairs, n_atoms, n_rows, records, is_far, n_first_rows),
    )
    atom_loop, pair_loop = (
        CheckedLoop(each.n_items, n_atoms, each.n_rows, each, rows, report) for each in own
    )
    return atom_loop, pair_loop


@cache
def _check(program: Program, device: torch.device, dtype: torch.dtype) -> str | None:
    """Try the program's kernels on a few random items, and say what is wrong, if anything."""
    generator = torch.Generator().manual_seed(0)
    loop = _small_loop(program, device, generator)
    sizes = [loop.size(operand, program.n_channels) for operand in program.inputs]
    # Numbers between 0.5 and 1 are safe to take roots of, and to divide by.
    draws = [0.5 + 0.5 * torch.rand(size, generator=generator, device="cpu") for size in sizes]
    inputs, wide = ([x.to(device, each) for x in draws] for each in (dtype, torch.float64))
    like = torch.empty(0, dtype=dtype, device=device)
    try:
        results = loop.run(program, [each.clone() for each in inputs], like)
    except Exception as error:  # Anything may be missing, from Triton to a C compiler.
        return f"{type(error).__name__}: {error}"

    rounded = loop.run_in_torch(program, inputs, like)  # This shows what rounding alone costs.
    exact = loop.run_in_torch(program, wide, like.double())
    tolerance = 1e-4 if dtype == torch.float32 else 1e-10
    for got, rough, want in zip(results, rounded, exact, strict=True):
        got, rough, want = (each[rough.isfinite()] for each in (got, rough, want))
        if not (got - want).norm() <= tolerance * want.norm() + 10 * (rough - want).norm():
            return f"a result is off by {(got - want).norm() / want.norm():.1e}"
    return None


def _small_loop(program: Program, device: torch.device, generator: torch.Generator) -> GpuLoop:
    n_atoms, n_pairs, n_first_rows = 3, 13, 2
    if program.over_atoms:
        return AtomLoop(n_atoms, n_atoms, 0)
    span = max((each.span for each in program.inputs if each.place is Place.TABLE), default=1)
    numbers = torch.arange(n_pairs, device="cpu")
    columns = [
        torch.randint(limit, (n_pairs,), generator=generator, device="cpu")
        for limit in (n_atoms, n_atoms, n_first_rows)
    ]
    records, skipped = torch.stack([numbers, *columns], dim=1).to(device), numbers.to(device) == 5
    return PairLoop(n_pairs, n_atoms, n_first_rows + span - 1, records, skipped, n_first_rows)
