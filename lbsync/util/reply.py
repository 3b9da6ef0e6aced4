"""An HTTP answer, as the Kubernetes and Compute transports return it."""

import email.utils
from collections.abc import Mapping
from dataclasses import dataclass, field

MAX_RETRY_AFTER = 120.0


@dataclass(frozen=True, slots=True)
class Reply:
    """The status, body and headers of one HTTP answer."""

    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def retry_after(self) -> float:
        """Seconds that the server asked us to stay away; 0 when it did not say."""
        value = self._header("retry-after")
        return min(float(value), MAX_RETRY_AFTER) if value.isascii() and value.isdigit() else 0.0

    @property
    def date(self) -> float | None:
        """The server's own time when it answered, as Unix time."""
        parsed = email.utils.parsedate_tz(self._header("date"))
        return None if parsed is None else email.utils.mktime_tz(parsed)

    def _header(self, wanted: str) -> str:
        return next((value for name, value in self.headers.items() if name.lower() == wanted), "")
