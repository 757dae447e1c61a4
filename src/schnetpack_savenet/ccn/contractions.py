"""Two sparse matrices per level do the promotion, the stacking and the contraction.

For an atom v with the field P of n atoms, the stacked tensor is T[a, b, c] = F_a[b, c] for a, b, c
in P, and 0 where b or c is outside a's last field. In first order it is T[a, b] = F_a[b].

T is never built. Every contraction is linear, so the channels are mixed first, on the smaller
features of the last level. `gather` then sums the non-zero values of T into a few partial results,
and `spread` multiplies those by what they need of the adjacency A and adds them up.

Each contraction is divided by a power of n, so that none grows with the field.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..compiler.sparse import Block, Sparse
from ..data.fields import LINKS, OVERLAPS, spans
from .batch import Level

# Each order's contractions are einsums of T (and A), with the power of n that divides each.
CONTRACTIONS: dict[int, list[tuple[str, float]]] = {
    0: [("the atom", 0), ("the sum over its neighbours", 0)],
    1: [("ab->b", 0.5), ("ab->a", 0.5), ("aa->a", 0), ("aa->", 1), ("ab->", 1.5)],
    2: [
        ("abc,de->ab", 1.5),
        ("abc,de->ad", 1.5),
        ("abc,de->bc", 1.5),
        ("abc,de->bd", 1.5),
        ("abc,de->de", 2.5),
        ("abc,ce->ab", 0.5),
        ("abc,dd->ab", 1.5),
        ("abb,de->ad", 1),
        ("abc,db->ad", 0.5),
        ("abc,ae->bc", 0.5),
        ("aba,de->bd", 1),
        ("abc,da->bd", 0.5),
        ("abc,dc->bd", 0.5),
        ("aac,de->de", 1.5),
        ("abb,de->de", 1.5),
        ("abb,db->ad", 0),
        ("aba,da->bd", 0),
        ("aaa,de->de", 1),
    ],
}


@dataclass(frozen=True)
class Contraction:
    """This applies all contractions of one level, and adds them up."""

    gather: Sparse
    spread: Sparse | None = None

    def __call__(self, mixed: Tensor) -> Tensor:
        """Contract (n_last, n_contractions, C) to (n, C), for n atoms, rows or entries by order."""
        partial = self.gather @ mixed
        return (partial if self.spread is None else self.spread @ partial).squeeze(1)


def zeroth_order(last: Level, level: Level) -> Contraction:
    """Return the contraction of plain message passing: an atom, and the sum over its neighbours."""
    bonded = level.fields.level(1)
    owner, place = bonded.rows
    n = len(level.sizes)
    own = np.arange(n)
    others = np.flatnonzero(place)
    blocks = [
        Block(own, own, level.ones(n)),
        Block(owner[others], bonded.members[others], level.ones(len(others)), source=1),
    ]
    return Contraction(Sparse(blocks, (n, 1), (n, 2)))


def first_order(last: Level, level: Level) -> Contraction:
    """Return the contraction that gives a vector over each field.

    The partial results are one per row, and after those one per atom.
    """
    v, a_place, b_place, b_in_a = level.fields.table(OVERLAPS, level.number)
    a, b = level.first_row[v] + a_place, level.first_row[v] + b_place
    source = last.first_row[level.members[a]] + b_in_a
    owner = level.rows[0]
    n_atoms, n_rows = len(level.sizes), len(owner)
    rows = np.arange(n_rows)
    ones = level.ones(n_rows)
    diagonal = last.first_row[level.members]  # an atom comes first in its own field
    root = level.scale(0.5)[v]
    atoms = n_rows + owner
    gather = [
        Block(b, source, root, source=0),
        Block(a, source, root, source=1),
        Block(rows, diagonal, ones, source=2),
        Block(atoms, diagonal, level.scale(1)[owner], source=3),
        Block(n_rows + v, source, level.scale(1.5)[v], source=4),
    ]
    partial = n_rows + n_atoms, 1
    return Contraction(
        Sparse(gather, partial, (len(last.members), 5)),
        Sparse([Block(rows, rows, ones), Block(rows, atoms, ones)], (n_rows, 1), partial),
    )


def second_order(last: Level, level: Level) -> Contraction:
    """Return the contraction that gives a matrix over each field.

    The partial results are, in this order: a matrix per atom that is added as it is, a matrix to
    multiply by A, a vector to multiply by r (the row sums of A), and a number to multiply A by.
    """
    owner = level.rows[0]
    first_entry = level.first_entry
    n_atoms, n_rows, n_entries = len(level.sizes), len(owner), len(level.entries[0])
    # The second, third and fourth kind of partial result begin at these places.
    times_a, times_r, of_a = n_entries, 2 * n_entries, 2 * n_entries + n_rows

    # The adjacency within each field is held as its non-zero A[d, e].
    link_owner, d_place, e_place = level.fields.table(LINKS, level.number)
    d = level.first_row[link_owner] + d_place
    r = np.bincount(d, minlength=n_rows).astype(level.fields.dtype)
    s = np.bincount(link_owner, minlength=n_atoms).astype(level.fields.dtype)

    # Each overlap has one of the values T[a, b, b], one of T[a, b, a] and one of T[a, a, b].
    v, a_place, b_place, b_in_a = level.fields.table(OVERLAPS, level.number)
    a, b = level.first_row[v] + a_place, level.first_row[v] + b_place
    own_row = last.first_row[level.members[a]]
    from_b = last.first_entry[own_row + b_in_a]  # F_a[b, a], as a comes first in its own field
    abb = from_b + b_in_a
    aac = last.first_entry[own_row] + b_in_a
    ab, ba = first_entry[a] + b_place, first_entry[b] + a_place
    aaa = last.first_entry[last.first_row[level.members]]
    by_n, by_n15 = level.scale(1)[v], level.scale(1.5)[v]
    ones = level.ones(len(v))

    # Pairing each overlap (a, b) with each overlap (a, c) gives all the values T[a, b, c].
    per_row = np.bincount(a, minlength=n_rows)
    counts = per_row[a]
    shifts = (np.cumsum(per_row) - per_row)[a] - (np.cumsum(counts) - counts)
    ac = np.arange(counts.sum()) + np.repeat(shifts, counts)

    def each_c(values: np.ndarray) -> np.ndarray:
        return np.repeat(values, counts)

    abc = each_c(from_b) + b_in_a[ac]
    to_ab, to_bc = each_c(ab), each_c(first_entry[b]) + b_place[ac]
    root, root3 = each_c(level.scale(0.5)[v]), each_c(by_n15)
    with_s = each_c(s[v] * by_n15)

    terms = [
        (to_ab, abc, with_s),  # 1
        (each_c(times_r + a), abc, root3),
        (to_bc, abc, with_s),
        (each_c(times_r + b), abc, root3),
        (each_c(of_a + v), abc, each_c(level.scale(2.5)[v])),  # 5
        (to_ab, abc, root * r[b][ac]),
        (to_ab, abc, root),  # the trace of A is n
        (times_r + a, abb, by_n),
        (times_a + to_ab, abc, root),
        (to_bc, abc, each_c(r[a]) * root),  # 10
        (times_r + b, from_b, by_n),
        (each_c(times_a + ba), abc, root),
        (times_a + to_bc, abc, root),
        (of_a + v, aac, by_n15),
        (of_a + v, abb, by_n15),  # 15
        (times_a + ab, abb, ones),
        (times_a + ba, from_b, ones),
        (of_a + owner, aaa, level.scale(1)[owner]),
    ]
    gather = [Block(*term, source=number) for number, term in enumerate(terms)]

    entries = np.arange(n_entries)
    row, place = level.entries
    link, x_place = spans(level.sizes[link_owner])
    from_x = first_entry[level.first_row[link_owner[link]] + x_place]
    spread = [
        Block(entries, entries, level.ones(n_entries)),
        Block(from_x + d_place[link], times_a + from_x + e_place[link], level.ones(len(link))),
        Block(entries, times_r + row, r[level.first_row[owner][row] + place]),
        Block(first_entry[d] + e_place, of_a + link_owner, level.ones(len(d))),
    ]
    partial = of_a + n_atoms, 1
    return Contraction(
        Sparse(gather, partial, (len(last.entries[0]), 18)),
        Sparse(spread, (n_entries, 1), partial),
    )


BY_ORDER = (zeroth_order, first_order, second_order)
