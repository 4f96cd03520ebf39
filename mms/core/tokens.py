"""The check of the management token, for HTTP and gRPC."""

import hmac


def is_bearer(authorization: str, token: str) -> bool:
    scheme, _, offered = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        offered.strip().encode("latin-1", "replace"), token.encode()
    )
