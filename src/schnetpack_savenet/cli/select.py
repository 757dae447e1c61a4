"""`savenet select` picks the frames of a pool that are most worth labelling."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..files import atomic_write
from .arguments import add_model_and_files, add_options, model_of, options_of

HELP = "pick the frames that a model knows least and that differ most, to label them yourself"


def add_arguments(parser: ArgumentParser) -> None:
    add_model_and_files(parser)
    parser.add_argument("-n", type=int, required=True, dest="n_frames", help="how many")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new .xyz file")
    text = "the frames that the model knows; default: the training set of its run"
    parser.add_argument("--train", nargs="+", type=Path, default=[], metavar="FILE", help=text)
    add_options(parser, ("charge_key", "spin_key", "length_unit", "types", "cell"))


def run(arguments: Namespace) -> None:
    output: Path = arguments.output
    if output.suffix.lower() not in (".xyz", ".extxyz"):
        raise ValueError("the name of the output must end in .xyz")
    if output.exists():
        raise FileExistsError(f"{output} exists already; choose another name")
    if arguments.n_frames < 1:
        raise ValueError(f"-n is {arguments.n_frames}, expected 1 or more")
    model, options = model_of(arguments), options_of(arguments)
    from ..io.samples import samples
    from ..io.writers import xyz
    from ..io.writers.record import Record
    from ..learning.known import training_set
    from ..learning.selection import Novelty

    known = [each.structure for path in arguments.train for each in samples(path, options)]
    known = known or training_set(arguments.model)
    if not known and not arguments.ensemble:
        raise ValueError(
            f"the training set of {arguments.model} is not beside it; name its files with --train"
        )
    pool = [sample for path in arguments.files for sample in samples(path, options)]
    novelty = Novelty(model, [each.structure for each in pool], known)
    scores = novelty.scores()
    records = []
    for place in novelty.choose(arguments.n_frames):
        added = {"novelty": float(scores[place]), "pool_index": place}
        records.append(Record.of(pool[place], added, added, ()))
    with atomic_write(output) as draft:
        xyz.write(draft, [records], {})
    print(f"Wrote {len(records)} of {len(pool)} frames to {output}, the most novel first")
    if len(records) < min(arguments.n_frames, len(pool)):
        print("The others repeat those, or frames that the model was trained on.")
