"""Reading a Terraform plan, from a file or from a pipe that may never end."""

import asyncio
import os
import select
import sys
from collections.abc import AsyncIterator
from typing import BinaryIO

from lbsync.cli.running import stoppable
from lbsync.core.problem import Problem
from lbsync.guard import terraform
from lbsync.util.text import text_decoder
from lbsync.util.wording import clip, span


async def read_plan(name: str, timeout: float) -> bytearray:
    """The plan in UTF-8, however it was saved."""
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise Problem("No plan is piped in.", "Run `terraform show -json saved | lbsync guard ...`.")
    try:
        with _open(name) as file:
            async with stoppable(timeout) as stop:
                return await _read(file.fileno())
    except OSError as error:
        raise Problem(f'Cannot read "{clip(name)}": {error.strerror}.', "Check --terraform-plan.") from error
    if stop.interrupted:
        raise KeyboardInterrupt
    raise Problem(
        f"The plan had not ended after {span(timeout)}.",
        "Check the command that writes it, or raise --timeout.",
    )


def _open(name: str) -> BinaryIO:
    if name == "-":
        return os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
    # A plain open of a named pipe would wait for its writer, out of the timeout's reach.
    return open(name, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))


async def _read(descriptor: int) -> bytearray:
    """Converts the plan to UTF-8 piece by piece. As one string it could take four times its size."""
    terraform.check_size(os.fstat(descriptor).st_size)
    plan, decoder = bytearray(), None
    async for piece in _pieces(descriptor):
        decoder = decoder or text_decoder(piece, "replace")
        plan += decoder.decode(piece).encode()
        terraform.check_size(len(plan))
    return plan


async def _pieces(descriptor: int) -> AsyncIterator[bytes]:
    """The input as it arrives, in pieces of four bytes or more but for the last."""
    piece = b""
    while True:
        # The event loop cannot watch a regular file, so this waits in turns with it.
        await asyncio.sleep(0)
        if not select.select([descriptor], [], [], 0.05)[0]:
            continue
        if not (more := os.read(descriptor, 2**20)):
            break
        piece += more
        if len(piece) >= 4:
            yield piece
            piece = b""
    yield piece
