"""The keys that ssh would offer to a host: the agent's, then those in files, with their certificates."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import asyncssh

from qdeck_backends.transport.ssh.settings import Hop

_AGENT_TIMEOUT = 5
_UNREADABLE = (OSError, ValueError)

Unlock = Callable[[Path], Awaitable[asyncssh.SSHKeyPair]]


class KeyFile(NamedTuple):
    path: Path
    # None if asyncssh can't tell what key this is.
    public: asyncssh.SSHKey | None
    # None if it needs a passphrase, or the file holds only the public half.
    private: asyncssh.SSHKeyPair | None
    locked: bool


class _Offer(asyncssh.SSHKeyPair):
    """A public key whose private half is sought only if the server accepts it, so no passphrase is asked in vain."""

    def __init__(
        self,
        public: asyncssh.SSHKey,
        certificate: asyncssh.SSHCertificate | None,
        signer: Callable[[], Awaitable[asyncssh.SSHKeyPair]],
    ) -> None:
        algorithms = public.sig_algorithms
        super().__init__(
            public.algorithm, public.algorithm, algorithms, algorithms, public.public_data, None, certificate
        )
        self._signer = signer

    async def sign_async(self, data: bytes) -> bytes:
        signer = await self._signer()
        signer.set_sig_algorithm(self.sig_algorithm)
        return await signer.sign_async(data) if isinstance(signer, asyncssh.SSHAgentKeyPair) else signer.sign(data)


class Identities:
    def __init__(self, hop: Hop) -> None:
        self._hop = hop
        self._agent: asyncssh.SSHAgentClient | None = None
        self._certificates: list[asyncssh.SSHCertificate] = []
        self.in_agent: list[asyncssh.SSHKeyPair] = []
        self.files: list[KeyFile] = []
        self.agent_problem: str | None = None

    def paths(self) -> list[Path]:
        return [*self._hop.paths("identityfile"), *self._certificate_paths()]

    async def load(self) -> None:
        await asyncio.to_thread(self._read_files)
        if path := self._hop.agent:
            try:
                async with asyncio.timeout(_AGENT_TIMEOUT):
                    self._agent = await asyncssh.connect_agent(path)
                    self.in_agent = list(await self._agent.get_keys())
            except _UNREADABLE:
                self.agent_problem = f"No agent answers at {path}."

    def offers(self, unlock: Unlock) -> list[asyncssh.SSHKeyPair]:
        in_agent = {key.public_data: key for key in self.in_agent}
        ready: list[asyncssh.SSHKeyPair] = []
        locked: list[asyncssh.SSHKeyPair] = []
        for path, public, private, is_locked in self.files:
            if not public:
                continue
            signer = in_agent.get(public.public_data) or private
            if signer or is_locked:
                source = partial(_at_hand, signer) if signer else partial(unlock, path)
                certificates = [each for each in self._certificates if each.key.public_data == public.public_data]
                (ready if signer else locked).extend(_Offer(public, each, source) for each in [*certificates, None])
        offered = {offer.public_data for offer in ready}
        named = {certificate.public_data for certificate in self._certificates}
        others = [
            key
            for key in self.in_agent
            if key.public_data not in offered and (key.public_data in named or not self._hop.get("identitiesonly"))
        ]
        # As ssh does: named keys that the agent holds, the agent's other keys, then the files.
        first = [offer for offer in ready if offer.key_public_data in in_agent]
        offers = [*first, *others, *(offer for offer in ready if offer not in first), *locked]
        # asyncssh 2.24 tries an RSA certificate's SHA-2 name only if another key follows it.
        return offers + [offer for offer in offers[-1:] if offer.algorithm.startswith(b"ssh-rsa-cert")]

    def close(self) -> None:
        if self._agent:
            self._agent.close()

    def _certificate_paths(self) -> list[Path]:
        beside = [Path(f"{str(path).removesuffix('.pub')}-cert.pub") for path in self._hop.paths("identityfile")]
        return [*self._hop.paths("certificatefile"), *beside]

    def _read_files(self) -> None:
        paths = self._hop.paths("identityfile")
        self.files = [_read_key(path) for path in paths if os.path.exists(path) or os.path.exists(f"{path}.pub")]
        for path in self._certificate_paths():
            with contextlib.suppress(*_UNREADABLE):
                self._certificates.append(asyncssh.read_certificate(path))


def _read_key(path: Path) -> KeyFile:
    locked = False
    try:
        key = asyncssh.read_private_key(path)
        return KeyFile(path, key.convert_to_public(), asyncssh.load_keypairs([key])[0], False)
    except _UNREADABLE as error:
        locked = "passphrase" in str(error).lower()
    for candidate in (path, Path(f"{path}.pub")):
        with contextlib.suppress(*_UNREADABLE):
            return KeyFile(path, asyncssh.read_public_key(candidate), None, locked)
    return KeyFile(path, None, None, locked)


async def _at_hand(signer: asyncssh.SSHKeyPair) -> asyncssh.SSHKeyPair:
    return signer
