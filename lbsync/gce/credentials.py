"""Google's application default credentials, as request headers that are kept fresh."""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor

from lbsync.net.renewal import Renewer

Headers = dict[str, str]


class GoogleCredentials:
    """Credentials that are looked up on first use. A plain-HTTP endpoint gets none, and needs no lookup."""

    def __init__(self, endpoint: str, tls: ssl.SSLContext | None = None) -> None:
        self._tokens = None
        self.renewer = Renewer("Google's application default credentials", self._fetch)
        if endpoint.startswith("https://"):
            # Imported before any thread starts: two threads that import one package can deadlock.
            from lbsync.gce.tokens import TokenSource

            self._tokens = TokenSource(tls)

    async def headers(self) -> Headers:
        return await self.renewer.get() if self._tokens else {}

    async def _fetch(self) -> tuple[Headers, float]:
        assert self._tokens is not None
        # Not the loop's own executor: the process would wait for that one before it exits.
        thread = ThreadPoolExecutor(1, thread_name_prefix="compute-token")
        fetched = asyncio.wrap_future(thread.submit(self._tokens.fetch))
        thread.shutdown(wait=False)
        return await fetched
