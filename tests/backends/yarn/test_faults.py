"""Faults that a real manager can't be made to show, on a stand-in web server."""

import asyncio
import json
import ssl
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from qdeck_store.answers import LogChunk
from qdeck_store.errors import BadReply, NotConnected, Refused, Unreachable
from tests.backends.yarn.driver import Driver, sh

APP = {"id": "application_1_0001", "state": "RUNNING", "user": "ann", "elapsedTime": 1, "progress": 5.0}
USUAL = {
    "info": {"clusterInfo": {"haState": "ACTIVE", "resourceManagerVersion": "2.10.2"}},
    "userinfo": {},
    "conf": {},
    "scheduler": {"scheduler": {"schedulerInfo": {"type": "fifoScheduler", "qstate": "RUNNING"}}},
    "apps": {"apps": {"app": [APP]}},
    "new-application": {"application-id": APP["id"], "maximum-resource-capability": {"memory": 9000, "vCores": 9}},
    APP["id"]: {"app": APP},
}


class StandIn:
    """Answers by the last word of the path, with JSON or by calling a handler."""

    def __init__(self):
        self.replies, self.requests = dict(USUAL), []

    async def handle(self, request):
        self.requests.append(request)
        reply = self.replies[request.path.rpartition("/")[2]]
        return await reply(request) if callable(reply) else web.json_response(reply)


@pytest.fixture
async def serve(tmp_path):
    servers, drivers = [], []

    async def start(count=1, tls=None, **table):
        stand_ins = [StandIn() for _ in range(count)]
        for stand_in in stand_ins:
            app = web.Application()
            app.router.add_route("*", "/{path:.*}", stand_in.handle)
            servers.append(TestServer(app))
            await servers[-1].start_server(ssl=tls)
        urls = [str(server.make_url("")) for server in servers[-count:]]
        drivers.append(Driver({"url": urls, "user": "ann"} | table, tmp_path))
        await drivers[-1].backend.survey()
        return drivers[-1], *stand_ins

    yield start
    for each in [driver.backend for driver in drivers] + servers:
        await each.close()


def page(status, text):
    async def reply(request):
        return web.Response(status=status, text=text)

    return reply


async def hang_up(request):
    await request.read()
    request.transport.abort()
    return web.Response()


async def cut_short(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(json.dumps(USUAL["apps"]).encode()[:-3])
    return await hang_up(request)


@pytest.mark.parametrize(
    "reply",
    [cut_short, hang_up, page(200, "<html>Sign in</html>"), page(502, ""), page(403, "no"), {"apps": {"app": [{}]}}],
)
async def test_a_bad_listing_is_never_an_empty_queue(serve, reply):
    yarn, manager = await serve()
    manager.replies["apps"] = reply
    with pytest.raises(Unreachable):
        await yarn.listing()


async def test_a_poll_is_one_request_and_its_records_do_not_tick(serve):
    yarn, manager = await serve()
    manager.requests.clear()
    before = [batch async for batch in yarn.backend.list_records()]
    (request,) = manager.requests
    assert (request.query["user"], request.query["deSelects"]) == ("ann", "resourceRequests")
    manager.replies["apps"] = {"apps": {"app": [APP | {"elapsedTime": 99, "progress": 7.0, "memorySeconds": 5}]}}
    assert [batch async for batch in yarn.backend.list_records()] == before


async def test_a_proxys_404_does_not_mean_that_the_application_is_gone(serve):
    yarn, manager = await serve()
    manager.replies[APP["id"]] = page(404, "Not Found")
    with pytest.raises(BadReply):
        await yarn.backend.look(list((await yarn.listing()).values()))


async def test_a_silent_manager_gives_way_to_the_other(serve):
    async def silence(request):
        await asyncio.Event().wait()

    yarn, first, _ = await serve(2, timeout=8)
    first.replies |= {"apps": silence, "info": silence}
    assert list(await yarn.listing()) == [APP["id"]]


async def test_a_submit_whose_reply_is_lost_is_not_called_refused_or_unsent(serve):
    yarn, manager = await serve()

    async def die(request):
        manager.replies["info"] = page(307, "")
        return await hang_up(request)

    manager.replies["apps"] = die
    with pytest.raises(Unreachable) as error:
        await yarn.submit(sh("true"))
    assert not isinstance(error.value, NotConnected | Refused)


@pytest.mark.parametrize("answer", [page(202, ""), page(400, "Odd")])
async def test_a_submit_is_not_called_unsent_when_the_manager_goes_just_after_its_reply(serve, answer):
    yarn, manager = await serve()

    async def answer_and_stand_by(request):
        manager.replies |= {"info": page(307, ""), APP["id"]: page(307, "")}
        return await answer(request)

    manager.replies["apps"] = answer_and_stand_by
    with pytest.raises(Unreachable) as error:
        await yarn.submit(sh("true"))
    assert not isinstance(error.value, NotConnected)


async def test_a_submit_whose_reply_is_lost_is_not_called_unsent_when_its_second_try_is_turned_away(serve):
    yarn, manager = await serve()

    async def die(request):
        manager.replies["apps"] = page(307, "")
        return await hang_up(request)

    manager.replies["apps"] = die
    with pytest.raises(Unreachable) as error:
        await yarn.submit(sh("true"))
    assert not isinstance(error.value, NotConnected)


async def test_an_array_whose_node_does_not_answer_has_unknown_tasks(serve):
    yarn, manager = await serve()
    node = yarn.backend.site.settings.managers[0].authority
    own = {"applicationType": "qdeck", "applicationTags": "qdeck=a,qdeck-size=1////,qdeck-tasks=1-2", "launchTime": 1}
    own["amContainerLogs"] = f"http://{node}/node/containerlogs/container_1_0001_01_000001/ann"
    manager.replies |= {"apps": {"apps": {"app": [APP | own]}}, "tasks": hang_up}
    assert [job.state for job in (await yarn.listing()).values()] == ["unknown"] * 2
    manager.requests.clear()
    await yarn.listing()
    assert len(manager.requests) == 1


async def test_https_is_checked_against_the_ca_file(serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    subprocess.run(["openssl", "req", "-x509", "-nodes", *curve, *subject], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with pytest.raises(NotConnected, match=r"self.signed"):
        await serve(tls=tls)
    yarn, _ = await serve(tls=tls, ca_file=str(certificate))
    assert list(await yarn.listing()) == [APP["id"]]


async def test_a_nodes_redirect_is_followed_to_a_log_that_grows_between_requests(serve):
    yarn, server = await serve()
    log = bytearray(b"0123456789" * 20000)

    async def redirect(request):
        raise web.HTTPTemporaryRedirect("/elsewhere/moved")

    async def tail(request):
        log.extend(b"0123456789" * 10000)
        header = b"LogType:stdout\nLogLength:%d\nLogContents:\n" % len(log)
        return web.Response(body=header + log[int(request.query["size"]) :] + b"\nEnd of LogType:stdout\n")

    server.replies |= {"stdout": redirect, "moved": tail}
    chunk = await yarn.backend.read_log(f"{yarn.backend.site.settings.managers[0].authority}/container_1/stdout", 13, 4)
    assert chunk == LogChunk(b"3456", 13, len(log))


async def test_the_clusters_clock_is_the_managers(serve):
    driver, stand_in = await serve()

    async def in_2001(request):
        return web.json_response(USUAL["apps"], headers={"Date": "Sun, 09 Sep 2001 01:46:40 GMT"})

    stand_in.replies["apps"] = in_2001
    await driver.backend.survey()
    assert [batch async for batch in driver.backend.list_records()]
    assert await driver.backend.read_clock() == pytest.approx(1e9, abs=60)
