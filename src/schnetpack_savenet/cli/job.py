"""`savenet predict` and `savenet evaluate` both stream files through a model in this way."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from ..inference.loading import Model
from ..inference.predictor import Result
from ..inference.streaming import predict_stream
from ..io.options import Options
from ..io.samples import Sample, samples

_MAX_MESSAGES = 20


class Job:
    """This counts the structures, and keeps the message for each that fails."""

    def __init__(self, model: Model, files: Sequence[Path], options: Options) -> None:
        for path in files:
            if not path.exists():
                raise FileNotFoundError(f"there is no file {path}")
        self.model, self.files, self.options = model, files, options
        self.n_done, self.failures = 0, list[str]()

    def chunks(
        self, names: Collection[str], targets: Mapping[str, str | None] | None = None
    ) -> Iterator[list[tuple[Sample, Result | str]]]:
        """Yield the samples with their results `names`, and with labels for the `targets`."""
        stream = chain.from_iterable(samples(path, self.options, targets) for path in self.files)
        with tqdm(unit=" structures", leave=False, disable=None) as progress:
            for chunk in predict_stream(self.model, stream, names):
                for sample, result in chunk:
                    if isinstance(result, str):
                        self.failures.append(f"{sample.origin}: {result}")
                        if len(self.failures) <= _MAX_MESSAGES:
                            progress.write(self.failures[-1], sys.stderr)
                yield chunk
                self.n_done += len(chunk)
                progress.update(len(chunk))

    def require_success(self, where: str) -> None:
        """Raise an error if any structure has failed. `where` says what became of those."""
        if self.failures:
            raise ValueError(
                f"{len(self.failures)} of {self.n_done} structures could not be predicted; {where}"
            )
