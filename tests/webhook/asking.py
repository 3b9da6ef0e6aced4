"""The webhook's decisions on a fake world, without a socket."""

import contextlib

from lbsync.webhook.admission import Admission, AdmissionOptions
from lbsync.webhook.review import parse_review
from tests.support.transports import clients_for


@contextlib.asynccontextmanager
async def admitting(world, *, budget=None, **policy):
    """Yields a function from a request's body to its answer."""
    clients = clients_for(world, **budget or {})
    admission = Admission(clients, AdmissionOptions("prod", **policy))
    try:
        yield lambda body: admission.decide(parse_review(body), within=9)
    finally:
        await admission.close()


async def ask(world, body, **policy):
    async with admitting(world, **policy) as decide:
        return await decide(body)
