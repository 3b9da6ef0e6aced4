"""Python's collector of reference cycles, tuned for the least CPU or for the shortest pauses."""

import gc


def collect_less_often() -> None:
    """At the default threshold, collections take a third of the CPU of a drain of 2,360 Services."""
    gc.set_threshold(50_000)


def keep_pauses_short() -> None:
    """For a server that has started. Every request waits while a collection runs."""
    gc.freeze()  # Else a full collection walks the libraries' objects.
    gc.set_threshold(2_000)  # tenacity leaves cycles behind each API call, and 50,000 take 0.1 s to free.
