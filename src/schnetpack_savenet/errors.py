"""The commands report a user's mistake in one line, without a traceback."""


def one_line(error: BaseException) -> str:
    """Return the error's message, without its line breaks and without an OSError's number."""
    if isinstance(error, OSError) and error.strerror and not error.filename:
        message = str(error.strerror)
    else:
        message = str(error)
    return " ".join(message.split())
