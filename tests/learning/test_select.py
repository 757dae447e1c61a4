"""`savenet select` gets a pool in which the frames worth labelling are known."""

import ase.io
import pytest
from models import rattled

from schnetpack_savenet.cli import main


@pytest.fixture
def pool(water_run, tmp_path):
    """It has training frames, one stretched water many times over, and one that is bent."""
    stretched, bent = rattled("H2O"), rattled("H2O")
    stretched.set_distance(0, 1, 1.5, fix=0)
    bent.set_angle(1, 0, 2, 165)
    frames = [*ase.io.read(water_run.parents[1] / "water.xyz", ":20"), *[stretched] * 9, bent]
    frames[-1].info["note"] = "kept"
    ase.io.write(tmp_path / "pool.xyz", frames)
    return tmp_path / "pool.xyz"


def select(model, pool, *more):
    output = pool.with_name("chosen.xyz")
    output.unlink(missing_ok=True)
    main(["select", *map(str, [model, pool, "-o", output, *more])])
    return ase.io.read(output, ":")


def test_it_takes_what_is_new_and_each_kind_once(water_run, other_water_run, pool):
    for more in ([], ["--ensemble", other_water_run]):
        chosen = {
            atoms.info["pool_index"]: atoms for atoms in select(water_run, pool, "-n", 2, *more)
        }
        assert sorted(chosen) == [20, 29] and chosen[29].info["note"] == "kept"


def test_known_frames_and_repeats_are_never_taken(water_run, pool, capsys):
    chosen = select(water_run, pool, "-n", 25, "--train", water_run.parents[1] / "water.xyz")
    assert len(chosen) == 2 and "The others repeat" in capsys.readouterr().out


def test_a_model_without_its_training_set_asks_for_it(water_run, pool):
    alone = pool.with_name("alone.safetensors")
    alone.write_bytes((water_run / "model.safetensors").read_bytes())
    with pytest.raises(SystemExit, match="name its files with --train"):
        select(alone, pool, "-n", 2)
