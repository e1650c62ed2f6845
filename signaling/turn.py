"""Short-lived credentials for a coturn server that runs with `use-auth-secret`."""

import base64

from cryptography.hazmat.primitives import hashes, hmac

CREDENTIAL_SECONDS = 6 * 3600


def turn_credentials(secret: str | bytes, member: str | bytes, now: float) -> tuple[str, str]:
    """A username and a password that coturn accepts until `CREDENTIAL_SECONDS` after `now`."""
    name = member.hex() if isinstance(member, bytes) else member
    username = f"{int(now) + CREDENTIAL_SECONDS}:{name}"
    # coturn prescribes SHA-1, which is still sound inside an HMAC.
    mac = hmac.HMAC(secret.encode() if isinstance(secret, str) else secret, hashes.SHA1())
    mac.update(username.encode())
    return username, base64.b64encode(mac.finalize()).decode()
