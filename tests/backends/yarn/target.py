"""Real YARN for the contract suite."""

import json
import urllib.request

from qdeck_backends.testing import EVERYWHERE
from tests.contract.bed_target import BedTarget


def post(url, body=None):
    headers = {"Content-Type": "application/json", "X-XSRF-Header": "test"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body or {}).encode(), headers)) as reply:
        return json.loads(reply.read() or "null")


def submit_foreign(bed, **fields):
    """Submit an application as another tool would; give its id."""
    apps, user = f"{bed.cluster('yarn')['url'][0]}/ws/v1/cluster/apps", f"?user.name={bed.user()}"
    app_id = post(f"{apps}/new-application{user}")["application-id"]
    defaults = {"resource": {"memory": 128, "vCores": 1}, "max-app-attempts": 1, "am-container-spec": {}}
    post(apps + user, {"application-id": app_id} | defaults | fields)
    return app_id


class Yarn(BedTarget):
    promises = EVERYWHERE | {"mpi"}

    def scratch_roots(self, cluster):
        return sorted((self.bed.root / "yarn").glob("nm*/disk*"))

    def submit_named(self, cluster, name):
        # Nobody starts an unmanaged master, so the application waits and holds nothing.
        return submit_foreign(self.bed, **{"application-name": name.decode("latin-1"), "unmanaged-AM": True})


TARGET = Yarn("yarn")
