"""SDF records and SMILES are used only as far as they describe a molecule."""

import csv

import pytest
from rdkit import Chem
from rdkit.Chem import AllChem

from schnetpack_savenet import load_model, read_structures, state_of
from schnetpack_savenet.cli import main
from schnetpack_savenet.io.options import Options
from schnetpack_savenet.io.samples import samples


def embedded(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(molecule, randomSeed=0)
    return molecule


def drawn(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.Compute2DCoords(molecule)
    return molecule


@pytest.fixture
def sdf(tmp_path):
    def write(*molecules, **fields):
        with Chem.SDWriter(str(tmp_path / "a.sdf")) as writer:
            for molecule in molecules:
                for name, value in fields.items():
                    molecule.SetProp(name, value)
                writer.write(molecule)
        return tmp_path / "a.sdf"

    return write


def test_a_model_of_positions_refuses_what_has_none(sdf, tmp_path):
    path = sdf(embedded("CCO"), Chem.RemoveHs(embedded("CCO")), drawn("CCO"), bonds="single")
    with pytest.raises(SystemExit, match="2 of 3 structures"):
        main(["predict", "qm9", str(path), "-o", str(tmp_path / "out.csv")])
    whole, bare, flat = csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig"))
    assert whole["energy"] and whole["bonds"] == "single"
    assert "6 hydrogens that have no positions" in bare["prediction_error"]
    assert "2D drawing" in flat["prediction_error"]
    with pytest.raises(ValueError, match="2D drawing"):
        load_model("qm9").predict(read_structures(sdf(drawn("CCO"))))


def test_an_import_takes_only_energies_from_such_records(imported, refused, sdf, capsys):
    methane = Chem.RemoveHs(embedded("C"))
    rows, metadata = imported(sdf(methane, drawn("CCO"), energy="-1"))
    assert len(rows) == 2 and not metadata["atomrefs"]
    assert "2 frames lack hydrogens or are 2D" in capsys.readouterr().out
    refused("frame 1: its forces cannot .* 4 hydrogens", sdf(methane, forces="0 0 1"))
    refused("frame 1: its dipole cannot .* 2D", sdf(drawn("O"), dipole="0 0 1"))


def test_radical_marks_give_the_multiplicity(imported, refused, sdf):
    path = sdf(embedded("[CH2]"))
    assert imported(path)[0][0].data["spin_multiplicity"] == 3
    with pytest.raises(ValueError, match="spin_multiplicity is 3"):
        load_model("qm9").predict(read_structures(path))
    path.write_text(path.read_text().replace("M  RAD  1   1   3", "M  RAD  1   1   1"))
    assert "spin_multiplicity" not in imported(path)[0][0].data
    refused("2 radical centres", sdf(embedded("[O][O]")))
    assert imported(sdf(embedded("[O][O]"), mult="3"))[0][0].data["spin_multiplicity"] == 3


def test_a_table_states_charge_and_multiplicity(tmp_path):
    def states(**options):
        found = (state_of(each.structure) for each in samples(path, Options(**options)))
        return [(state.charge, state.multiplicity) for state in found]

    (path := tmp_path / "a.csv").write_text("smiles,q,multiplicity\nC[O-],-1,3\nCO,1,\n")
    assert states() == [(-1, 3), (0, None)]
    assert states(charge_key="q") == [(-1, 3), (1, None)]
    with pytest.raises(ValueError, match="has no column 'z'"):
        states(charge_key="z")
