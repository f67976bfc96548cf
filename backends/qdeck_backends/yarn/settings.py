"""YARN's keys in a cluster's config, and what the backend declares that it can do."""

from dataclasses import dataclass
from enum import StrEnum

from yarl import URL

from qdeck_backends.transport.loopback import is_loopback
from qdeck_backends.yarn.addresses import log_server_of, parse_address, webhdfs_of
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.forms import Field, Kind
from qdeck_store.profile import Ability, Operation, Profile, TargetKind
from qdeck_store.spec import ENVIRONMENT_KEYS
from qdeck_store.states import State
from qdeck_store.text.units import GIB, MIB


class Auth(StrEnum):
    SIMPLE = "simple"
    KERBEROS = "kerberos"
    BASIC = "basic"


CONFIG_FIELDS = (
    Field(
        "url",
        Kind.LIST,
        "URL",
        "The web address of the ResourceManager or of its gateway, or all of them for failover.",
        required=True,
    ),
    Field(
        "auth",
        Kind.CHOICE,
        "Authentication",
        "Kerberos uses the ticket on `host`. Basic is a gateway's password, which `qdeck login` asks for.",
        tuple(auth.value for auth in Auth),
    ),
    Field("user", help="Your user name under simple or basic authentication; by default, your login name."),
    Field("ca_file", label="CA file", help="Certificates on this machine to trust for https."),
    Field("webhdfs", Kind.LIST, "WebHDFS", "The NameNode's web address, or all of them; for uploads and results."),
    Field("hdfs", label="HDFS", help="HDFS as the nodes name it; by default, the manager's fs.defaultFS."),
    Field("log_server", help="The history server with aggregated logs; by default, yarn.log.server.url."),
    Field("hadoop_home", help="Hadoop's folder on the nodes, if their environment doesn't say."),
    Field("classpath", help="Hadoop's class path on the nodes, in place of `hadoop classpath`."),
    Field("mpi_home", label="MPI home", help="MPICH's folder on the nodes, if it isn't on their PATH."),
    Field("container_memory", Kind.SIZE, help="Memory for each container of a job that names none."),
    Field("master_memory", Kind.SIZE, help="Memory for each job's ApplicationMaster."),
)
SMALLEST_MASTER = 256 * MIB
_MOVABLE = (State.PENDING, State.RUNNING)
MOVE = Operation("move", TargetKind.JOB, "Move to another queue", (Field("queue", required=True),), _MOVABLE)
PRIORITY = Operation(
    "priority",
    TargetKind.JOB,
    "Change priority",
    (Field("priority", Kind.COUNT, help="Higher goes first.", required=True),),
    _MOVABLE,
)

PROFILE = Profile(
    title="Hadoop YARN",
    # A sweep's values travel in the application's request, which has a limit of its own.
    max_array_size=10_000,
    abilities=(
        Ability.SUBMIT,
        Ability.KILL,
        Ability.LOGS,
        Ability.FETCH,
        Ability.EXPLAIN,
        Ability.USAGE,
        Ability.LIMITS,
        Ability.CATCH_UP,
    ),
    operations=(MOVE, PRIORITY),
    submit_keys=(
        "command",
        "script",
        "queue",
        "slots",
        "nodes",
        "per_node",
        "memory",
        "time",
        "gpus",
        "smp",
        "mpi",
        "array",
        "throttle",
        "upload",
        "workdir",
        "env",
        "pass_env",
        "scratch",
        "checkpoint",
        *ENVIRONMENT_KEYS,
    ),
    submit_options=(
        Field("priority", Kind.COUNT, help="Higher goes first, under the capacity scheduler."),
        Field("node_label", help="Run only on nodes with this label."),
        Field("patience", Kind.DURATION, help="How long an MPI job waits for all its containers; 10m by default."),
    ),
)


@dataclass(frozen=True, slots=True)
class YarnSettings:
    managers: tuple[URL, ...]
    # The roots of their WebHDFS.
    namenodes: tuple[URL, ...] = ()
    log_server: URL | None = None
    auth: Auth = Auth.SIMPLE
    user: str | None = None
    ca_file: str | None = None
    hdfs: str | None = None
    hadoop_home: str = ""
    classpath: str = ""
    mpi_home: str = ""
    container_memory: int = 2 * GIB
    master_memory: int = 512 * MIB

    @classmethod
    def from_config(cls, config: ClusterConfig) -> "YarnSettings":
        rest = dict(config.options)
        managers = tuple(parse_address("url", text) for text in rest.pop("url", ()))
        if not managers:
            raise UsageError("url is missing: write it like http://rm1:8088.")
        namenodes = tuple(webhdfs_of(parse_address("webhdfs", text)) for text in rest.pop("webhdfs", ()))
        log_server = None
        if page := rest.pop("log_server", ""):
            log_server = log_server_of(parse_address("log_server", page))
            if not log_server:
                raise UsageError("log_server: write it like http://HOST:19888/jobhistory/logs.")
        auth = Auth(rest.pop("auth", Auth.SIMPLE))
        settings = cls(managers, namenodes, log_server, auth, **rest)
        if settings.master_memory < SMALLEST_MASTER:
            raise UsageError("master_memory: must be at least 256M.")
        if settings.hdfs and not settings.hdfs.startswith("hdfs://"):
            raise UsageError(f"hdfs: write it like hdfs://namenode:8020, not {settings.hdfs!r}.")
        if auth is Auth.BASIC and ":" in (settings.user or ""):
            raise UsageError("user: under basic authentication, a name can't hold a colon.")
        if auth is Auth.BASIC and not config.host and any(map(_is_readable_on_the_way, managers)):
            raise UsageError("url: http would show your password to the network. Use https, or set host to tunnel it.")
        return settings


def _is_readable_on_the_way(url: URL) -> bool:
    return url.scheme != "https" and not is_loopback(url.host)
