"""This simulates unit masses with charges of either sign, in float64."""

from dataclasses import dataclass
from functools import cache
from itertools import batched, combinations

import numpy as np
import torch

from ..compiler import cpu
from ..compiler.expression import ZERO, node
from ..compiler.program import Operand, Output, Place, Program, loads_of, program_of

STEP = 1e-3
START = 3100  # the step whose state is a sample's input
_SOFTENING = 1e-6
_MAX_FORCE = 100.0
_BOX = 5.0
_SPEED = 0.5
_LANES = 8  # trajectories side by side


@dataclass(frozen=True)
class System:
    n_particles: int
    gravity: float = 0.0  # along +z
    magnetic: float = 0.0  # each component of B


TASKS = {
    "es5": System(5),
    "es20": System(20),
    "g_es20": System(20, gravity=0.098),
    "l_es20": System(20, magnetic=0.5),
}


def system_of(task: str) -> System:
    if task not in TASKS:
        raise ValueError(f"task is {task!r}, expected one of {', '.join(TASKS)}")
    return TASKS[task]


def draw(task: str, n_samples: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return random positions, velocities and charges, simulated up to step `START`.

    The first two have the shape (n_samples, N, 3), and the charges (n_samples, N).
    """
    n = system_of(task).n_particles
    normal = np.random.default_rng(seed).normal(size=(n_samples, n, 7))
    x = normal[..., :3] * (n / 5) ** (1 / 3)
    v = normal[..., 3:6]
    charges = np.sign(normal[..., 6])
    v = v * _SPEED / np.linalg.norm(v, axis=2, keepdims=True)
    # A particle outside the box is reflected once. Later there are no walls.
    outside = np.abs(x) > _BOX
    side = np.sign(x)
    x = np.where(outside, 2 * _BOX * side - x, x)
    v = np.where(outside, -side * np.abs(v), v)
    x, v = simulate(task, x, v, charges, START)
    return x, v, charges


def simulate(
    task: str, positions: np.ndarray, velocities: np.ndarray, charges: np.ndarray, n_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and velocities after `n_steps`, each a kick and then a move."""
    system = system_of(task)
    n_samples = len(charges)
    x, v, q = map(_in_lanes, (positions, velocities, charges))
    program = _forces(system)
    loop = cpu.over_atoms(len(x), _LANES)
    for _ in range(n_steps):
        [forces] = loop.run(program, [x, v, q], like=x)
        v.add_(forces.view_as(v).clamp_(-_MAX_FORCE, _MAX_FORCE), alpha=STEP)
        x.add_(v, alpha=STEP)
    x, v = (each.mT.reshape(-1, system.n_particles, 3)[:n_samples] for each in (x, v))
    return x.numpy(), v.numpy()


def _in_lanes(array: np.ndarray) -> torch.Tensor:
    """Put trajectories side by side, (n_samples, ...) -> (n_groups, n_values, _LANES)."""
    rows = np.pad(array.reshape(len(array), -1), [(0, -len(array) % _LANES), (0, 0)])
    return torch.tensor(rows, dtype=torch.float64).view(-1, _LANES, rows.shape[1]).mT.contiguous()


@cache
def _forces(system: System) -> Program:
    """Return a kernel whose channels are trajectories. In NumPy a data set would take minutes."""
    n = system.n_particles
    operands = Operand(Place.ATOM, 3 * n), Operand(Place.ATOM, 3 * n), Operand(Place.ATOM, n)
    x, v, q = (loads_of(number, operand) for number, operand in enumerate(operands))
    positions = list(batched(x, 3))
    forces = []
    for charge, (vx, vy, vz) in zip(q, batched(v, 3), strict=True):
        fx, fy, fz = (charge * each * system.magnetic for each in (vy - vz, vz - vx, vx - vy))
        forces.append([fx, fy, fz + system.gravity])
    for i, j in combinations(range(n), 2):
        apart = [a - b for a, b in zip(positions[i], positions[j], strict=True)]
        square = sum((each * each for each in apart), ZERO) + _SOFTENING
        inverse = node("reciprocal", node("sqrt", square))
        strength = q[i] * q[j] * inverse * inverse * inverse
        for axis, component in enumerate(apart):
            forces[i][axis] += strength * component
            forces[j][axis] -= strength * component
    output = Output(operands[0], tuple(each for force in forces for each in force))
    return program_of(True, _LANES, operands, (output,))
