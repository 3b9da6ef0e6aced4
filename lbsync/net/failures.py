"""Why a connection failed, in a few words, whichever library made it."""

import ssl

import aiohttp


def explain(error: BaseException) -> str:
    """Describes the innermost cause. The libraries' outer messages can quote a proxy's password."""
    chain = [error]
    while (inner := _inner(chain[-1])) and inner not in chain:
        chain.append(inner)
    for link in chain:
        match link:
            case ssl.SSLCertVerificationError(verify_message=why):
                return f"its certificate is not trusted ({why})"
            case ssl.SSLError(reason=str(why)):
                return f"the TLS handshake failed ({why.lower().replace('_', ' ')})"
            case aiohttp.ClientHttpProxyError(status=status, message=why):
                return f"the proxy answered {status} {why}"
            case aiohttp.ClientResponseError():
                return "the answer is not HTTP"
            case ConnectionRefusedError():
                return "connection refused"
            case TimeoutError():
                return "timed out"
    return getattr(chain[-1], "strerror", None) or str(chain[-1]) or "the connection was closed"


def _inner(error: BaseException) -> BaseException | None:
    wrapped = next((part for part in error.args if isinstance(part, BaseException)), None)
    return error.__cause__ or wrapped or (None if error.__suppress_context__ else error.__context__)
