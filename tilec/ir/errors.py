"""The errors that users see. Each message names the culprit, the cause and the way out."""


class TilecError(Exception):
    """Bad input, or a model that does not fit."""


class ModelError(TilecError):
    """The model is invalid, or uses something that tilec does not support."""


class OperatorCrashError(TilecError):
    """An operator's function failed on a node that is not known to be invalid: a fault in that function.

    It is no ModelError, so that nothing takes it for a reason to try another way. Its cause is the original exception.
    """


class FitError(TilecError):
    """The model does not fit; `memory` ("l1", "l2" or "l3") would need `needed_bytes`."""

    def __init__(self, message: str, memory: str = "", needed_bytes: int = 0) -> None:
        super().__init__(message)
        self.memory = memory
        self.needed_bytes = needed_bytes


class IndexRangeError(TilecError):
    """An index that came from the data was out of range at run time."""


class ScheduleError(TilecError):
    """A schedule breaks a rule of the hardware: a fault in tilec, or in an edited plan."""
