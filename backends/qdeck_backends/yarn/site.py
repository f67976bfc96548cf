"""One cluster's servers, and what is known of its set-up. The other modules work through this."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from qdeck_backends.interface import Capacity, Context
from qdeck_backends.jobscript.folders import with_job_root
from qdeck_backends.transport.concurrency import gather_some
from qdeck_backends.yarn.addresses import log_server_of, parse_address
from qdeck_backends.yarn.applications import Application, application_id, read_applications
from qdeck_backends.yarn.hdfs import Hdfs
from qdeck_backends.yarn.kept import Kept
from qdeck_backends.yarn.log_reader import LogReader
from qdeck_backends.yarn.manager import Manager
from qdeck_backends.yarn.master_api import MasterApi
from qdeck_backends.yarn.nodes import LeafQueue, names_of, read_capacity, read_queues, short_name
from qdeck_backends.yarn.replies import Json, expecting, items
from qdeck_backends.yarn.settings import MOVE, PRIORITY, PROFILE, Auth, YarnSettings
from qdeck_backends.yarn.storage import Indexes
from qdeck_backends.yarn.tracker import Tracker
from qdeck_backends.yarn.web import Rejected, Web
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import Refused, UsageError
from qdeck_store.profile import Ability, Profile
from qdeck_store.records import Job


class YarnSite:
    def __init__(self, context: Context) -> None:
        self.config = context.config
        self.transport = context.transport
        self.state_dir = context.state_dir
        self.task_lists = context.state_dir / "task-lists"
        self.settings = YarnSettings.from_config(context.config)
        self.web = Web(context, self.settings)
        self.manager = Manager(self.web, self.settings.managers)
        self.masters = MasterApi(self.web, self.manager, context.state_dir / "master-key")
        self.logs = LogReader(self.web, self.manager)
        self.hdfs = Hdfs(self.web, self.settings.namenodes)
        self.indexes = Indexes()
        self.kept = Kept(context.state_dir / "kept")
        self.tracker = Tracker(self.logs, self.masters, self.task_lists, self.transport.clock)
        self._resolved_config: ClusterConfig | None = None
        # The survey fills in the rest.
        self.user = ""
        self.manager_user = "yarn"
        # The manager's fs.defaultFS, or empty if it won't say.
        self.default_file_system = ""
        self._queues: dict[str, LeafQueue] = {}
        self._has_priorities = False

    @property
    def is_behind_gateway(self) -> bool:
        return self.manager.endpoint.has_path or self.settings.auth is Auth.BASIC

    @property
    def abilities(self) -> tuple[Ability, ...]:
        if self.settings.auth is Auth.BASIC:
            return (*PROFILE.abilities, Ability.CREDENTIALS)
        return PROFILE.abilities

    @property
    def open_queues(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(queue.name for queue in self._queues.values() if queue.state == "running"))

    async def resolved_config(self) -> ClusterConfig:
        """The config, with the login host's variables filled into `job_root`."""
        if self._resolved_config is None:
            self._resolved_config = await with_job_root(self.transport, self.config)
        return self._resolved_config

    async def survey(self) -> None:
        await self.manager.find_active()
        self.kept.remove_old_endings(self.transport.clock.now())
        self.default_file_system = (await self.manager.setting("fs.defaultFS")).rstrip("/")
        await self._learn_users()
        await self.queues()
        if self.is_behind_gateway:
            # The gateway's own scheme says nothing of the cluster's.
            policy = await self.manager.setting("yarn.http.policy")
            self.logs.node_scheme = "https" if policy == "HTTPS_ONLY" else "http"
        self.logs.server = self.settings.log_server
        if not self.logs.server:
            with suppress(UsageError):
                page = await self.manager.setting("yarn.log.server.url")
                self.logs.server = log_server_of(parse_address("log_server", page))

    def profile(self) -> Profile:
        queues = self.open_queues
        move = replace(MOVE, fields=(replace(MOVE.fields[0], choices=queues),))
        return replace(
            PROFILE,
            abilities=self.abilities,
            operations=(move, PRIORITY) if self._has_priorities else (move,),
            submit_options=tuple(
                key for key in PROFILE.submit_options if key.name != "priority" or self._has_priorities
            ),
            version=self.manager.version,
            user=self.user or None,
            queues=queues,
            default_queue="default" if "default" in queues else None,
        )

    async def capacity(self) -> Capacity:
        queues = await self.queues()
        return read_capacity(await self.listed_nodes(), queues)

    async def queues(self) -> list[LeafQueue]:
        """Asked afresh, and remembered for their names."""
        reply = await self.manager.overview("scheduler")
        queues = read_queues(reply)
        self._has_priorities = reply["scheduler"]["schedulerInfo"]["type"] == "capacityScheduler"
        self._queues = names_of(queues)
        return queues

    async def listed_nodes(self) -> list[Json]:
        reply = await self.manager.overview("nodes")
        with expecting("list of nodes"):
            return items(reply["nodes"], "node")

    def pool_name(self, queue: str | None) -> str | None:
        if not queue:
            return None
        return self._queues[queue].name if queue in self._queues else short_name(queue)

    def usual_label(self, name: str | None) -> str | None:
        queue = self._queues.get(name or "default")
        return queue.usual_label if queue else None

    def native_queue(self, name: str) -> str:
        """An unknown name goes as it is, as placement rules may create the queue."""
        return self._queues[name].native if name in self._queues else name

    async def applications_by_id(self, ids: Iterable[str]) -> list[Application]:
        """Those that the manager knows."""
        found = await gather_some(self.manager.application(each) for each in ids)
        return read_applications([app for app in found if app], self.manager.endpoint)

    async def application_of(self, job: Job) -> Application:
        if apps := await self.applications_by_id([application_id(job)]):
            return apps[0]
        raise Refused(f"The ResourceManager no longer knows {application_id(job)}.")

    def file_system(self) -> str:
        """HDFS as the nodes name it."""
        if self.settings.hdfs:
            return self.settings.hdfs.rstrip("/")
        if self.default_file_system.startswith("hdfs://"):
            return self.default_file_system
        if self.is_behind_gateway and not self.default_file_system:
            # The gateway hides the name. Without one, a path is on each node's own default file system.
            return "hdfs://"
        raise UsageError('The ResourceManager does not name its HDFS: set hdfs = "hdfs://HOST:PORT" in the config.')

    async def _learn_users(self) -> None:
        try:
            reply = await self.manager.call("GET", "userinfo")
        except Rejected:
            reply = {}  # Before Hadoop 3.1.
        with expecting("user"):
            self.manager_user = reply.get("rmLoginUser") or self.manager_user
            # Kerberos and gateways may know the user under another name.
            known = None if self.settings.auth is Auth.SIMPLE else reply.get("requestedUser")
        self.user = known or await self.web.user()
