"""ConversionError, and one exception for each status of the server's, which has its message."""

from __future__ import annotations


class ConversionError(TypeError, ValueError):
    """An argument cannot be taken exactly as it is. Nothing was sent."""


class Error(Exception):
    """A failed call. `code` is the name of its gRPC status."""

    code = "UNKNOWN"


class InvalidArgumentError(Error, ValueError):
    """The request is wrong whatever the server's state."""

    code = "INVALID_ARGUMENT"


class NotFoundError(Error, LookupError):
    """No such index, or a handle that was released or ran out."""

    code = "NOT_FOUND"


class AlreadyExistsError(Error):
    """An index has that name."""

    code = "ALREADY_EXISTS"


class FailedPreconditionError(Error):
    """A handle from another server or from before a restart, or shared memory out of reach."""

    code = "FAILED_PRECONDITION"


class AbortedError(Error):
    """The index is not at the generation that a change asked for, or no longer has a read's."""

    code = "ABORTED"


class ResourceExhaustedError(Error):
    """The call does not fit a limit or the server's memory."""

    code = "RESOURCE_EXHAUSTED"


class UnavailableError(Error):
    """The server is busy, starting, draining or out of reach, and stayed so through the retries."""

    code = "UNAVAILABLE"
    # "later" if a busy server refused the call, "elsewhere" if one that is not serving did, and
    # None if the call was lost on its way.
    advice: str | None = None


class DeadlineExceededError(Error):
    """The call's timeout passed."""

    code = "DEADLINE_EXCEEDED"


class UnauthenticatedError(Error):
    """The token is missing or unknown."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(Error):
    """The token does not allow this."""

    code = "PERMISSION_DENIED"


class DataLossError(Error):
    """Stored or transferred data is damaged."""

    code = "DATA_LOSS"


_BY_CODE = {error.code: error for error in Error.__subclasses__()}


def error_for(code: str, message: str) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error
