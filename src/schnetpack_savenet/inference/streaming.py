"""Predicting a stream of samples, so that one bad structure or frame costs no other."""

from collections.abc import Collection, Iterable, Iterator

from ..io.samples import Sample
from .loading import Model
from .predictor import Result

_ATOMS_PER_CHUNK = 8000


def predict_stream(
    model: Model, samples: Iterable[Sample], properties: Collection[str]
) -> Iterator[list[tuple[Sample, Result | str]]]:
    """Chunks of samples in their order, each with its result or with why it has none.

    If reading fails, what was read before is still predicted.
    """
    chunk, size, source = list[Sample](), 0, iter(samples)
    while True:
        try:
            sample = next(source, None)
        except (OSError, ValueError):
            yield _predict(model, chunk, properties)
            raise
        if sample is None or size >= _ATOMS_PER_CHUNK:
            yield _predict(model, chunk, properties)
            chunk, size = [], 0
        if sample is None:
            return
        chunk.append(sample)
        size += max(len(sample.atoms), 1)


def _predict(
    model: Model, chunk: list[Sample], properties: Collection[str]
) -> list[tuple[Sample, Result | str]]:
    try:
        return list(
            zip(chunk, model.predict([s.structure for s in chunk], properties), strict=True)
        )
    except (ValueError, FloatingPointError) as error:
        if len(chunk) > 1:
            halves = chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]
            return [each for half in halves for each in _predict(model, half, properties)]
        [sample] = chunk
        return [(sample, sample.fault or str(error).split("): ", 1)[-1])]
