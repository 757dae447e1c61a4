"""A stream of samples is predicted so that one bad structure or frame costs no other."""

from collections.abc import Collection, Iterable, Iterator

from ..io.samples import Sample
from .loading import Model
from .predictor import Result

_ATOMS_PER_CHUNK = 8000


def predict_stream(
    model: Model, samples: Iterable[Sample], properties: Collection[str]
) -> Iterator[list[tuple[Sample, Result | str]]]:
    """Yield chunks of samples in their order, each with its result or with why it has none.

    If reading fails, what was read before is still predicted.
    """
    chunk: list[Sample] = []
    size = 0
    source = iter(samples)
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
    """Predict a chunk. If that fails, halve it until the sample at fault is alone."""
    try:
        results = model.predict([sample.structure for sample in chunk], properties)
        return list(zip(chunk, results, strict=True))
    except (ValueError, FloatingPointError) as error:
        if len(chunk) > 1:
            half = len(chunk) // 2
            first_half = _predict(model, chunk[:half], properties)
            return first_half + _predict(model, chunk[half:], properties)
        [sample] = chunk
        return [(sample, sample.fault or str(error).split("): ", 1)[-1])]
