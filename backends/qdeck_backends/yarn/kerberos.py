"""Signing in with the Kerberos ticket on the login host, which never leaves it."""

import re

from yarl import URL

from qdeck_backends.transport.base import Command, Transport
from qdeck_store.errors import NotConnected

COOKIE = "hadoop.auth"
_SET_COOKIE = re.compile(rb'^set-cookie: *hadoop\.auth=("[^"\r\n]+"|[^";\s]+)', re.IGNORECASE | re.MULTILINE)
_STATUS = re.compile(rb"^HTTP/\S+ (\d+)", re.MULTILINE)


async def sign_in(transport: Transport, url: URL, timeout: float) -> str | None:
    """Negotiate there with curl. Gives Hadoop's signed cookie, or None from a server that asks for none."""
    options = ["-q", "-sSg", "--negotiate", "-u", ":", "-m", str(timeout), "-D", "-", "-o", "/dev/null"]
    result = await transport.run(Command(["curl", *options, str(url)]))
    if result.status != 0:
        raise NotConnected(f"Kerberos sign-in to {url.authority} failed: {result.complaint}")
    if cookies := _SET_COOKIE.findall(result.stdout):
        return str(cookies[-1].decode("latin-1"))
    if _STATUS.findall(result.stdout)[-1:] in ([b"401"], [b"403"]):
        where = "this machine" if transport.is_local else "the login host"
        raise NotConnected(f"{url.authority} wants a valid Kerberos ticket: run kinit on {where}.")
    return None
