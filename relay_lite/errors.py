"""Every error that relay_lite raises. Each is also the built-in that a Python user would catch."""


class RelayError(RuntimeError):
    """The base of all relay_lite errors."""


class TypeCheckError(RelayError, TypeError):
    """A program is ill-typed, or uses a variable outside its scope."""


class ArgumentError(RelayError, TypeError, ValueError):
    """A function was given the wrong count, name, type, shape or value of argument."""


class UnknownNameError(RelayError, KeyError, ValueError):
    """Nothing has the name that was asked for."""

    def __str__(self) -> str:
        # KeyError would put the whole message in quotes.
        return Exception.__str__(self)


class FileFormatError(RelayError, ValueError):
    """A file cannot be read as what it should be."""


class MissingFileError(RelayError, FileNotFoundError):
    """There is no file at the path given."""


class UnsupportedError(RelayError, NotImplementedError):
    """The request is valid, but this executor, target or importer cannot meet it."""


class OutOfRangeError(RelayError, IndexError):
    """A running program used an index outside its tensor."""


class MatchError(RelayError, ValueError):
    """No clause of a `match` fits the value."""


class CallDepthError(RelayError, RecursionError):
    """A running program nested its calls too deeply."""


class OutOfMemoryError(RelayError, MemoryError):
    """A tensor or an arena does not fit in memory."""


class InternalError(RelayError):
    """A pass or a kernel broke one of the compiler's own rules."""
