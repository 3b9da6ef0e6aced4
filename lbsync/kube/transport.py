"""What lbsync needs of a connection to the API server."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NoReturn, Protocol

from lbsync.core.problem import Problem
from lbsync.util.reply import Reply


class KubeTransport(Protocol):
    """One attempt a call. Both raise ConnectionError when no answer came; neither has a deadline."""

    @property
    def server(self) -> str:
        """For messages."""

    async def request(self, method: str, path: str, params: Mapping[str, str], body: object = None) -> Reply:
        """`path` is percent-encoded. `body` goes as JSON; a PATCH is a merge patch."""

    def stream(
        self, path: str, params: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Reply | AsyncIterator[bytes]]:
        """The body of a GET as it arrives, or the whole reply if that is a refusal."""


class NoCluster:
    """Stands in for a cluster that cannot be reached at all. Every call raises the reason."""

    server = "no cluster"

    def __init__(self, why: Problem) -> None:
        self._why = why

    async def request(self, method: str, path: str, params: Mapping[str, str], body: object = None) -> Reply:
        raise self._why

    def stream(self, path: str, params: Mapping[str, str]) -> NoReturn:
        raise self._why
