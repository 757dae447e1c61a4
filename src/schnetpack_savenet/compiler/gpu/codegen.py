"""This writes a program as the source of Triton kernels.

An instance of a kernel holds a tile of a few items by many channels. Every value of an output has
one writer, so there are no atomic operations, and a result does not vary from run to run:

- `atom_kernel`: an instance takes a few atoms.
- `pair_kernel`: an instance takes one atom, and sums over the pairs that end at it.
- `table_kernel`: an instance takes a part of the pairs that start at one table row.

A SHARED output has one copy per instance, and a TABLE output a few, for the caller to add up.
Offsets are 64-bit throughout.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..expression import ZERO, Expr, in_order
from ..program import Operand, Place, Program

N_WARPS = 4
_TILE_BYTES = 16 * 32 * N_WARPS  # one load of 16 bytes for each thread
_FORMS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "neg": "-{}",
    "select": "tl.where({} > 0, {}, {})",
    "reciprocal": "1 / {}",
    "sqrt": "tl.sqrt({})",
    "exp": "tl.exp({})",
    "sin": "tl.sin({})",
    "cos": "tl.cos({})",
    "sigmoid": "1 / (1 + tl.exp(-{}))",
}


@dataclass(frozen=True)
class Kernel:
    """This is a kernel's source, with what its launch must know."""

    source: str  # of a function `kernel`
    parameters: dict[str, str]  # their names and Triton types, in order
    n_lanes: int  # items in a tile
    n_blocks: int  # tiles that the channels take


def ends_of(program: Program) -> list[int]:
    """Return the ends of a pair, 0 for i and 1 for j, by which `pair_kernel` has to visit it."""
    return [end for end in (0, 1) if any(_at_end(program, end))] or [0]


def atom_kernel(program: Program, bits: int) -> Kernel:
    code = _Code(program, bits)
    code.add(f"atom = instance * {code.n_lanes} + lane")
    code.add(f"active = atom < {code.parameter('n_items', 'i64')}")
    code.begin_items({Place.ATOM: ["atom"]})
    for number, component, term in _terms(program, Place.ATOM):
        value, base = code.value(term), program.outputs[number].base
        if base is not None:
            value = f"{code.load(base, component)} + {value}"
        code.store(number, "atom", component, value, "inside")
    for number, component, term in _terms(program, Place.SHARED):
        total = f"tl.sum({code.masked(term)}, 0, keep_dims=True)"
        code.store(number, "instance", component, total, "real")
    return code.finish()


def pair_kernel(program: Program, bits: int) -> Kernel:
    code, ends = _Code(program, bits), ends_of(program)
    totals = {}
    for number, output in enumerate(program.outputs):
        if output.operand.place in (Place.ENDS, Place.SHARED):
            for component in range(output.operand.width):
                totals[number, component] = code.zeros(1)

    for end in ends:
        last = end == ends[-1]  # what belongs to neither end is computed in the last loop
        summed = [*_at_end(program, end), *(_terms(program, Place.SHARED) if last else ())]
        sums = [code.zeros(code.n_lanes) for _ in summed]
        with code.pairs(f"by_{'ij'[end]}", "0", "1", {"ij"[end]: "instance"}):
            for name, (*_, term) in zip(sums, summed, strict=True):
                code.add(f"{name} += {code.masked(term)}")
            for number, component, term in _terms(program, Place.PAIR) if last else ():
                if term is not ZERO:
                    total = f"tl.sum({code.masked(term)}, 1, keep_dims=True)"
                    if (base := program.outputs[number].base) is not None:
                        total = code.name(f"{code.load(base, component)} + {total}")
                        code.add("tl.debug_barrier()")  # All warps read what the store replaces.
                    code.store(number, "pair", component, total, "active")
        for name, (number, component, _) in zip(sums, summed, strict=True):
            code.add(f"{totals[number, component]} += tl.sum({name}, 0, keep_dims=True)")

    for (number, component), total in totals.items():
        output = program.outputs[number]
        if output.base is not None:
            address = code.address(f"in{output.base}", output.operand, "instance", component)
            total = f"tl.load({address}, mask=real, other=0) + {total}"
        code.store(number, "instance", component, total, "real")
    return code.finish()


def table_kernel(program: Program, bits: int) -> Kernel:
    """Return the kernel for the outputs that are tables.

    Instance (row, part) writes to copy `row % span * n_parts + part`, since only rows that are a
    span apart do not overlap.
    """
    summed = list(_terms(program, Place.TABLE))
    # Each sum takes registers. With many of them, a thread holds only one value of each.
    thin = len(summed) * bits > 18 * 32
    code = _Code(program, bits, 32 if thin else 128, 4)
    code.add("part = tl.program_id(2).to(tl.int64)")
    code.add("n_parts = tl.num_programs(2).to(tl.int64)")
    sums = [code.zeros(code.n_lanes) for _ in summed]
    with code.pairs("by_row", "part", "n_parts", {"row": "instance"}):
        for name, (*_, term) in zip(sums, summed, strict=True):
            code.add(f"{name} += {code.masked(term)}")
    n_rows = code.parameter("n_rows", "i64")
    for name, (number, component, _) in zip(sums, summed, strict=True):
        span = program.outputs[number].operand.span
        row = f"((instance % {span} * n_parts + part) * {n_rows} + instance)"
        code.store(number, row, component, f"tl.sum({name}, 0, keep_dims=True)", "real")
    return code.finish()


def _terms(program: Program, place: Place) -> Iterator[tuple[int, int, Expr]]:
    """Yield the output, component and formula of each value that an item adds to in `place`."""
    for number, output in enumerate(program.outputs):
        if output.operand.place is place:
            yield from ((number, *each) for each in enumerate(output.terms))


def _at_end(program: Program, end: int) -> Iterable[tuple[int, int, Expr]]:
    for number, position, term in _terms(program, Place.ENDS):
        own_end, component = divmod(position, program.outputs[number].operand.width)
        if own_end == end and term is not ZERO:
            yield number, component, term


class _Code:
    """This is a kernel being written. `real` masks channels, `active` items, and `inside` both."""

    def __init__(self, program: Program, bits: int, widest: int = 0, n_lanes: int = 0) -> None:
        """By default a tile spans all channels, as a sum over them needs."""
        n_channels = program.n_channels
        self.program, self.bits, self.n_channels = program, bits, n_channels
        self.width = 1 << (min(n_channels, widest or n_channels) - 1).bit_length()
        self.n_lanes = n_lanes or max(1, _TILE_BYTES * 8 // bits // self.width)
        if not program.over_atoms:
            self.n_lanes = min(self.n_lanes, 16)  # an atom has few more pairs
        self.lines: list[str] = []
        self.parameters: dict[str, str] = {}
        self.depth, self.n_names = 1, 0
        self.values: dict[Expr, str] = {}
        self.rows: dict[Place, list[str]] = {Place.SHARED: ["0"]}

        self.add("instance = tl.program_id(0).to(tl.int64)")
        self.add(f"lane = tl.arange(0, {self.n_lanes}).to(tl.int64)[:, None]")
        self.add(f"block = tl.program_id(1).to(tl.int64) * {self.width}")
        self.add(f"channel = block + tl.arange(0, {self.width}).to(tl.int64)[None, :]")
        self.add(f"real = channel < {n_channels}")
        for load in program.loads:
            if program.inputs[load.args[0]].place is Place.SHARED:
                self.value(load)  # once, outside any loop

    def add(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def name(self, formula: str) -> str:
        self.n_names += 1
        self.add(f"v{self.n_names} = {formula}")
        return f"v{self.n_names}"

    def parameter(self, name: str, kind: str) -> str:
        self.parameters[name] = kind
        return name

    def zeros(self, n_lanes: int) -> str:
        return self.name(f"tl.full(({n_lanes}, {self.width}), 0, tl.float{self.bits})")

    def begin_items(self, rows: dict[Place, list[str]]) -> None:
        self.add("inside = active & real")
        self.rows |= rows

    @contextmanager
    def pairs(self, order: str, part: str, n_parts: str, known: dict[str, str]) -> Iterator[None]:
        """Loop over this instance's segment of the records `order`; see `loop.PairLoop`."""
        records, starts = (self.parameter(name, "*i64") for name in (order, f"{order}_starts"))
        start = self.name(f"tl.load({starts} + instance) + {part} * {self.n_lanes}")
        stop, outside = self.name(f"tl.load({starts} + instance + 1)"), dict(self.values)
        self.add(f"while {start} < {stop}:")
        self.depth += 1
        self.add(f"active = {start} + lane < {stop}")
        for column, name in enumerate(("pair", "i", "j", "row")):
            if name in known:
                self.add(f"{name} = {known[name]} + 0 * lane")
            else:
                address = f"{records} + ({start} + lane) * 4 + {column}"
                self.add(f"{name} = tl.load({address}, mask=active, other=0)")
        self.begin_items({Place.PAIR: ["pair"], Place.ENDS: ["i", "j"], Place.TABLE: ["row"]})
        yield
        self.add(f"{start} += {n_parts} * {self.n_lanes}")
        self.depth, self.values = self.depth - 1, outside

    def address(self, tensor: str, operand: Operand, row: str, component: int) -> str:
        self.parameter(tensor, f"*fp{self.bits}")
        if operand.place is Place.PAIR:
            return f"{tensor} + ({row} * {operand.width} + {component})"
        return f"{tensor} + (({row} * {operand.width} + {component}) * {self.n_channels} + channel)"

    def load(self, number: int, position: int) -> str:
        operand = self.program.inputs[number]
        rows = self.rows[operand.place]
        end, component = divmod(position, operand.size // len(rows))
        mask = {Place.PAIR: "active", Place.SHARED: "real"}.get(operand.place, "inside")
        address = self.address(f"in{number}", operand, rows[end], component)
        return f"tl.load({address}, mask={mask}, other=0)"

    def store(self, number: int, row: str, component: int, value: str, mask: str) -> None:
        address = self.address(f"out{number}", self.program.outputs[number].operand, row, component)
        self.add(f"tl.store({address}, {value}, mask={mask})")

    def value(self, root: Expr) -> str:
        for expr in in_order([root]):
            if expr in self.values:
                continue
            if expr.op == "load":
                formula = self.load(*expr.args)
            elif expr.op == "constant":  # a bare literal would be rounded to float32
                formula = f"tl.full((1, 1), {expr.args[0]!r}, tl.float{self.bits})"
            else:
                formula = _FORMS[expr.op].format(*(self.values[arg] for arg in expr.args))
            self.values[expr] = self.name(formula)
        return self.values[root]

    def masked(self, term: Expr) -> str:
        return f"tl.where(inside, {self.value(term)}, 0)"

    def finish(self) -> Kernel:
        source = "\n".join([f"def kernel({', '.join(self.parameters)}):", *self.lines, ""])
        return Kernel(source, self.parameters, self.n_lanes, -(-self.n_channels // self.width))
