"""The base class of every error that a user is meant to read."""


class Problem(Exception):
    """An expected failure, with its cause and remedy. Any other exception is a bug."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause
        self.remedy = remedy
