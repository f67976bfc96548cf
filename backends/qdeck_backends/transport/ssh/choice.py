"""When the system's ssh must make the connection, because asyncssh can't."""

import os
import sys
from collections.abc import Sequence

from qdeck_backends.transport.process import capture
from qdeck_backends.transport.ssh.identities import Identities
from qdeck_backends.transport.ssh.settings import Hop

_ONLY_IN_SSH = (
    # It may prompt, as another ssh does.
    "ProxyCommand",
    "PKCS11Provider",
    "KnownHostsCommand",
    "RevokedHostKeys",
    "VerifyHostKeyDNS",
    "HostbasedAuthentication",
    "BindAddress",
    "BindInterface",
)


async def live_master(hop: Hop) -> str | None:
    """The socket of a ControlMaster that the user has open to this host."""
    for path in map(str, hop.paths("controlpath")):
        if os.path.exists(path) and not (await capture([*control(path, "check"), hop.name])).status:
            return path
    return None


def control(path: str, request: str, *options: str) -> list[str]:
    return ["ssh", "-F", os.devnull, "-S", path.replace("%", "%%"), "-O", request, *options, "--"]


async def kerberos_tickets(route: Sequence[Hop]) -> bytes:
    """A description of the user's tickets, if they are of use. Most systems turn GSSAPI on for every host."""
    if not any(hop.get("gssapiauthentication") or hop.get("gssapikeyexchange") for hop in route):
        return b""
    status = (await capture(["klist", "-s"])).status
    if status == 127:
        cache = f"/tmp/krb5cc_{os.getuid()}"
        return os.fsencode(os.environ.get("KRB5CCNAME") or (cache if os.path.exists(cache) else ""))
    # Only the first ticket: a login adds others.
    return b"" if status else b"\n".join((await capture(["klist"])).stdout.splitlines()[:5])


async def reason_for_ssh(route: Sequence[Hop], identities: Sequence[Identities]) -> str | None:
    for hop, keys in zip(route, identities, strict=True):
        if await live_master(hop):
            return f"the ControlMaster of {hop.name}"
        for setting in _ONLY_IN_SSH:
            if hop.get(setting.lower()):
                return setting
        if any("%" in str(path) for path in keys.paths()):
            return "a token in a key's path"
        in_agent = {key.public_data for key in keys.in_agent}
        for file in keys.files:
            if not file.public:
                return f"the key {file.path}"
            if file.public.public_data in in_agent:
                continue
            if file.public.algorithm.startswith((b"sk-", b"webauthn-")):
                return "a security key"
            if file.locked and sys.platform == "darwin":
                return "a passphrase that the keychain may hold"
    return None
