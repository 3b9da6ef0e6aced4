"""The one place where a file's bytes become text, whichever editor or shell saved it."""

import codecs
import json


def text_decoder(head: bytes, errors: str) -> codecs.IncrementalDecoder:
    """A decoder for the file that begins with `head`, which is its first four bytes or more.

    The standard library picks the encoding as `json.loads` does: UTF-8, UTF-16 or UTF-32, with or without a
    byte-order mark. `errors` is as for `bytes.decode`.
    """
    return codecs.getincrementaldecoder(json.detect_encoding(head))(errors)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decodes a whole file."""
    return text_decoder(data, errors).decode(data, final=True)
