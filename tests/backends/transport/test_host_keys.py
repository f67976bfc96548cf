"""Host keys are checked at every hop, whatever the config says."""

import pytest

from qdeck_store.errors import NeedsLogin, NotConnected
from tests.backends.transport.support import ENGINES, User, engine_of, keygen

pytestmark = pytest.mark.clusters("bastion")


@pytest.mark.parametrize("hashed", ["yes", "no"])
async def test_an_unknown_key_is_asked_about_and_recorded(client, connect, engine, hashed):
    # OpenSSH 9.2 itself appends to an unfinished line.
    client.known_hosts.write_text("# no final newline" if engine == "asyncssh" else "")
    client.configure(ENGINES[engine], f"HashKnownHosts {hashed}", "Host inner\nProxyJump gate")
    transport, user = connect(), User("yes", "yes")
    with pytest.raises(NeedsLogin, match="host key"):
        await transport.account()
    with pytest.raises(NeedsLogin, match="not accepted"):
        await transport.login(User("no"))
    assert "Accepted" not in client.server_log("gate")
    await transport.login(user)
    for host, prompt in zip(("gate", "inner"), user.prompts, strict=True):
        assert prompt.confirm and not prompt.secret
        assert keygen("-lf", client.site / f"{host}_key.pub").split()[1] in prompt.text
    assert ("127.0.0.1" in client.known_hosts.read_text()) == (hashed == "no")
    assert await engine_of(connect()) == engine


@pytest.mark.parametrize("setting", ["ask", "no"])
@pytest.mark.parametrize("host", ["gate", "inner"])
async def test_a_changed_key_is_refused(client, connect, engine, setting, host):
    entries = [client.entry(each, key="client" if each == host else None) for each in ("gate", "inner")]
    client.known_hosts.write_text("".join(entries))
    client.configure(ENGINES[engine], f"StrictHostKeyChecking {setting}", "Host inner\nProxyJump gate")
    with pytest.raises(NotConnected, match=rf"has changed.*ssh-keygen -R '\[127.0.0.1\]:{client.ports[host]}'"):
        await connect().login(User())
    assert "Accepted" not in client.server_log(host)


@pytest.mark.parametrize("file", ["none", "/dev/null"])
async def test_no_setting_turns_the_check_off(client, connect, engine, file):
    client.configure(ENGINES[engine], f"UserKnownHostsFile {file}", "StrictHostKeyChecking no")
    with pytest.raises(NeedsLogin, match="host key"):
        await connect().account()


async def test_strictness_is_honoured(client, connect, engine):
    client.known_hosts.unlink()
    client.configure(ENGINES[engine], "StrictHostKeyChecking yes")
    with pytest.raises(NotConnected, match=r"(?i)strict"):
        await connect().login(User())
    client.configure(ENGINES[engine], "StrictHostKeyChecking accept-new")
    assert await engine_of(connect()) == engine
    assert client.known_hosts.read_text().startswith(client.entry("inner"))


async def test_authorities_aliases_and_revocation(client, connect, engine):
    client.configure(ENGINES[engine])
    client.known_hosts.write_text("@cert-authority " + client.entry("inner", key="ca"))
    assert await engine_of(connect()) == engine
    client.known_hosts.write_text(client.entry("inner") + "@revoked " + client.entry("inner"))
    with pytest.raises(NotConnected):
        await connect().login(User())
    client.configure(ENGINES[engine], "HostKeyAlias cluster")
    client.known_hosts.write_text("cluster " + (client.site / "inner_key.pub").read_text())
    assert await engine_of(connect()) == engine


async def test_a_recorded_key_of_another_type_is_not_passed_over(client, connect):
    other = client.new_key("other", "-t", "ecdsa").with_suffix(".pub").read_text()
    client.known_hosts.write_text(f"[127.0.0.1]:{client.ports['inner']} {other}")
    client.configure()
    with pytest.raises(NotConnected, match="has changed"):
        await connect().login(User())
