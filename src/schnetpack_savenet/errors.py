"""The commands report a user's mistake in one line, without a traceback."""


def one_line(error: BaseException) -> str:
    """Return the error's message, without its line breaks and without an OSError's number."""
    is_bare = isinstance(error, OSError) and error.strerror and not error.filename
    return " ".join(str(error.strerror if is_bare else error).split())  # type: ignore[attr-defined]
