"""Where the server listens, and whom it answers."""

import base64
import binascii
import dataclasses
import ipaddress
import os
import secrets
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Self

from ..errors import UserError, quote


@dataclasses.dataclass(frozen=True)
class Access:
    """Make one with `checked`.

    Attributes:
      allowed_hosts: the names besides loopback's that requests may use; None if any will do.
    """

    host: str
    port: int
    token: str | None
    allowed_hosts: frozenset[str] | None

    @classmethod
    def checked(
        cls,
        host: str,
        port: int,
        token: str | None,
        *,
        no_token: bool = False,
        allow_hosts: Sequence[str] = (),
    ) -> Self:
        token = token or os.environ.get("CL_JAX_TOKEN")
        if token and no_token:
            raise UserError(
                "--no-token contradicts the token that is given, or set in CL_JAX_TOKEN."
            )
        if not (token or no_token or _is_loopback(host)):
            raise UserError(
                f"Other machines could reach {host}. Set a token in CL_JAX_TOKEN, or give "
                "--no-token."
            )
        if not 0 <= port < 2**16:
            raise UserError(f"The port must be from 0 to 65535, not {port}.")
        names = [allow_hosts] if isinstance(allow_hosts, str) else allow_hosts
        allowed = None if token or no_token else frozenset(map(_host_name, names))
        return cls(host, port, token, allowed)

    def foreign(self, headers: Mapping[str, str]) -> str | None:
        """Says why a request is refused, if a web page may have sent it.

        A page can point its own name at 127.0.0.1, but its requests then carry that name.
        """
        if self.allowed_hosts is None:
            return None
        for header in ("Host", "Origin"):
            value = headers.get(header.lower())
            name = "localhost" if value is None else _host_name(value)
            if not (_is_loopback(name) or name in self.allowed_hosts):
                return (
                    f"The {header} {quote(value)} is not this machine. If it is your proxy's, "
                    "start the server with --allow-host NAME."
                )
        return None

    def has_token(self, headers: Mapping[str, str]) -> bool:
        """Label Studio can send it only as the password of basic authentication."""
        if not self.token:
            return True
        scheme, _, value = headers.get("authorization", "").partition(" ")
        given = value.encode("latin-1")
        if scheme.lower() == "basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except binascii.Error:
                return False
        is_known_scheme = scheme.lower() in ("bearer", "basic")
        return is_known_scheme and secrets.compare_digest(given, self.token.encode())


def _host_name(address: str) -> str:
    """Drops any scheme and port."""
    try:
        return urllib.parse.urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
