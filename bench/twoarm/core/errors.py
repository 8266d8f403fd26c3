"""Errors meant for the user. Each message names a cause and a remedy; the class sets the exit status."""


class TwoarmError(Exception):
    exit_status: int


class Refused(TwoarmError):
    """A check failed, or going on would give a result that cannot be trusted."""

    exit_status = 1


class BadInput(TwoarmError):
    """A command, an option or a file that the user gave is wrong."""

    exit_status = 2


class Unfinished(TwoarmError):
    """The work could not be finished. What was done is kept."""

    exit_status = 3
