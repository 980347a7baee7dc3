"""The text as which an exception is stored."""


def describe_error(error: BaseException) -> str:
    """Return the error's ``repr``, followed by its message if the ``repr`` leaves that out."""
    text = repr(error)
    try:
        message = str(error)
    except Exception:  # A faulty ``__str__`` must not hide the error that is being stored.
        return text
    if message in text or repr(message)[1:-1] in text:
        return text
    return without_surrogates(f"{text.removesuffix('()')}: {message}")


def without_surrogates(text: str) -> str:
    """Escape invalid Unicode, as in a quoted file name, which some savers refuse."""
    return text.encode(errors="backslashreplace").decode()
