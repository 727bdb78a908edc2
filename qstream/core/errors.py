"""The errors that a user can cause."""

import errno

DISK_FAULTS = (errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EIO)
"""A disk that is worn or full, which must not keep a daemon from raising alarms."""


class InputError(ValueError):
    """A wrong call, configuration or file. The message names the cause and the place."""


class RefusalError(InputError):
    """A message or frame that can't be used. `reason` is the word it is counted under."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class StateMismatchError(ValueError):
    """Saved state that a stage can't go on from, since its shape or meaning has changed."""


TASK_FAILURES = (Exception, SystemExit)
"""What a user's task may raise at the cost of one stream alone."""
