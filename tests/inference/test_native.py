"""A step in one native call is held against the model's own modules in plain torch."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from ase.build import bulk, fcc111
from models import cluster, rattled, write_default_force_field, write_force_field, write_model
from numpy.testing import assert_allclose

from schnetpack_savenet import SaVeNetCalculator, load_model
from schnetpack_savenet.compiler.cpu import threads
from schnetpack_savenet.inference import native

MOLLIFIER = {"_target_": "schnetpack.nn.MollifierCutoff", "cutoff": 4.0}


@pytest.fixture
def path(tmp_path):
    return write_default_force_field(tmp_path / "model.safetensors")


@pytest.fixture
def listings(monkeypatch):
    """One entry for each list of pairs that gets its evaluator."""
    made, make = [], native.evaluator_for

    def note(*arguments):
        evaluator = make(*arguments)
        made.append(weakref.ref(evaluator))
        return evaluator

    monkeypatch.setattr(native, "evaluator_for", note)
    return made


def predictors(path, dtype="float64"):
    fast, plain = load_model(path, "cpu", dtype), load_model(path, "cpu", "float64")
    plain.model.representation.backend = "torch"
    return fast, plain


def assert_same(got, want, tolerance=1e-9):
    for first, second in zip(got, want, strict=True):
        assert first.keys() == second.keys()
        for name in second:
            size = 1 + np.abs(second.get("forces", 0)).max()
            assert_allclose(first[name], second[name], 0, tolerance * size, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 3e-5)])
@pytest.mark.parametrize("write", [write_model, write_force_field, write_default_force_field])
def test_every_energy_head_gives_the_results_of_torch(write, dtype, tolerance, tmp_path, listings):
    fast, plain = predictors(write(tmp_path / "model.safetensors"), dtype)
    mixed = [rattled(bulk("Cu").repeat(2)), cluster(1, 1), rattled("H2O"), bulk("Cu")]
    for frames in ([cluster(0, 9)], [cluster(1, 1)], mixed):
        for names in (None, ["energy", "forces", "stress"], ["energies"]):
            assert_same(fast.predict(frames, names), plain.predict(frames, names), tolerance)
    assert len(listings) == 9


def test_a_cutoff_function_that_cannot_be_traced_is_differentiated_by_torch(tmp_path, listings):
    fast, plain = predictors(write_model(tmp_path / "model.safetensors", cutoff_fn=MOLLIFIER))
    frames = [rattled(bulk("Cu").repeat(2))]
    assert_same(fast.predict(frames), plain.predict(frames))
    assert listings


def test_a_simulation_is_never_stale(path, listings):
    (fast, plain), rng = predictors(path), np.random.default_rng(0)
    frames = [rattled("CH3CH2OH"), bulk("Cu", a=4.4).repeat((2, 1, 1)), fcc111("Cu", (1, 1, 2))]
    for step in range(30):
        for atoms in frames:
            atoms.positions += rng.normal(0, 0.02, atoms.positions.shape)
        frames[1].set_cell(frames[1].cell @ (0.985 * np.eye(3) + 0.002), scale_atoms=True)
        frames[0].positions[0] += [0.6 * (step == 20), 0, 0]
        assert_same(fast.predict(frames), plain.predict(frames))
    assert 2 < len(listings) < 20


def test_a_small_molecule_keeps_one_list_however_it_moves(path, listings):
    (fast, plain), atoms = predictors(path), rattled("CH3CH2OH")
    for stretch in (4, 0.25, 1.1):
        atoms.positions *= stretch
        assert_same(fast.predict([atoms]), plain.predict([atoms]))
    assert len(listings) == 1


@pytest.mark.parametrize("is_a_mac", [False, True])
def test_a_step_is_one_call_on_any_threads(is_a_mac, path, set_threads, monkeypatch, request):
    if is_a_mac:
        request.getfixturevalue("as_on_a_mac")
    set_threads(3)
    (fast, plain), atoms = predictors(path, "float32"), rattled(bulk("Cu").repeat(11))
    names, calls, call = ["energies", "forces", "stress"], [], threads.call
    fast.predict([atoms], names)
    atoms.positions[0] += 0.1
    monkeypatch.setattr(threads, "call", lambda *given: calls.append(given[2]) or call(*given))
    assert_same(fast.predict([atoms], names), plain.predict([atoms], names), 3e-5)
    assert len(calls) == 1 and calls[0] > 1


def test_the_guards_hold_between_two_lists(path):
    atoms = rattled("NH3")
    atoms.calc = SaVeNetCalculator(path, "cpu")
    for position, cause in [(atoms.positions[0] + 0.001, "coincide"), (np.nan, "NaN")]:
        atoms.positions[1] = 1.0
        atoms.get_forces()
        atoms.positions[1] = position
        with pytest.raises(ValueError, match=cause):
            atoms.get_forces()


def test_results_outlive_the_next_step(path):
    fast, atoms = load_model(path, "cpu"), rattled("H2O")
    first = fast.predict([atoms])
    kept = copy.deepcopy(first)
    atoms.positions[0] += 0.1
    fast.predict([atoms])
    assert_same(first, kept, 0)


def test_changed_weights_and_new_hooks_take_effect(path):
    (fast, plain), frames, fired = predictors(path), [rattled("H2O")], []
    fast.predict(frames)
    with torch.no_grad():
        for predictor in (fast, plain):
            predictor.model.representation.layers[0].filter.weight.mul_(2)
    assert_same(fast.predict(frames), plain.predict(frames))
    for predictor in (fast, plain):
        weights = {name: 0.9 * each for name, each in predictor.model.named_parameters()}
        predictor.model.load_state_dict(weights, strict=False, assign=True)
        predictor.model.requires_grad_(False)
    assert_same(fast.predict(frames), plain.predict(frames))
    fast.model.output_modules[0].register_forward_hook(lambda *_: fired.append(None))
    assert_same(fast.predict(frames), plain.predict(frames))
    assert fired


def test_a_copy_runs_natively_too_and_an_old_list_is_freed_at_once(path, listings):
    fast, frames = load_model(path, "cpu"), [rattled("H2O")]
    expected = fast.predict(frames)
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert_same(twin.predict(frames), expected, 0)
    assert len(listings) == 3
    gc.disable()
    try:
        fast.predict([rattled("NH3")])
        assert listings[0]() is None
    finally:
        gc.enable()


def test_the_calculator_remembers_the_atoms_as_they_were(path):
    atoms = rattled(bulk("Cu").repeat(2))
    before, atoms.calc = atoms.copy(), SaVeNetCalculator(path, "cpu")
    atoms.get_forces()
    atoms.set_cell(1.1 * atoms.cell, scale_atoms=True)
    atoms.pbc = False
    assert atoms.calc.atoms == before and atoms.calc.atoms.calc is None
