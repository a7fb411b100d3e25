"""The errors that a user can meet. Each message names the cause and, where there is one, the way out."""


class Error(Exception):
    """Base of every error that ollama-native raises on purpose."""

    status_code: int = 500
    """The HTTP status that stands for this error."""


class InvalidRequestError(Error, ValueError):
    """An argument, option or template is wrong, or asks for something the model cannot do."""

    status_code = 400


class NotFoundError(Error, LookupError):
    """No file, stored model or repository has that name."""

    status_code = 404


class ModelFileError(Error):
    """A model's files are incomplete, damaged or of a kind that cannot be run."""

    status_code = 400


class NotEnoughMemoryError(Error):
    """The model and its cache do not fit in the memory that this process may use."""

    status_code = 500


class WorkerError(Error):
    """The process that held the model has crashed or hung. The next request gets another."""

    status_code = 500


class NetworkError(Error):
    """A download could not be started or finished."""

    status_code = 502


class ClosedError(Error):
    """The model was closed before or during the request."""

    status_code = 503


class BusyError(Error):
    """Too many requests are already waiting."""

    status_code = 503


class UnsupportedError(Error):
    """The model is of the wrong kind for this route, as a text model is for embeddings."""

    status_code = 501


def as_error(cause: BaseException) -> Error:
    """A copy as the nearest class of this module, which any process can unpickle without importing the native one.

    It has no traceback, whose frames would hold a model's weights or a request's body for as long as it was kept.
    """
    if isinstance(cause, MemoryError):
        return NotEnoughMemoryError("out of memory; close other programs, or use a smaller model or num_ctx")
    if not isinstance(cause, Error):
        return Error(f"{type(cause).__name__}: {cause}")
    kind = next(kind for kind in type(cause).__mro__ if kind.__module__ == __name__)
    error: Error = kind(str(cause))
    error.status_code = cause.status_code
    return error
