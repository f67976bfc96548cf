"""The keys of an Azure Batch cluster in the config file."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from qdeck_backends.transport.loopback import is_loopback
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.forms import Field, Kind

KEY, AZURE_CLI, SERVICE_PRINCIPAL = "key", "azure-cli", "service-principal"

CONFIG_FIELDS = (
    Field("url", label="URL", required=True, help="The account's endpoint, https://NAME.REGION.batch.azure.com."),
    Field("batch_account", help="The account's name, if it isn't the start of the URL."),
    Field("pool", help="The default pool."),
    Field("share_url", label="Share URL", help="The file share, https://NAME.file.core.windows.net/SHARE."),
    Field(
        "auth",
        Kind.CHOICE,
        "Sign-in",
        help="How to sign in to the account.",
        choices=(KEY, AZURE_CLI, SERVICE_PRINCIPAL),
    ),
    Field("batch_key_env", help="A variable that holds the Batch key, instead of the keyring."),
    Field("storage_key_env", help="A variable that holds the Storage key."),
    Field("tenant_id", help="The Entra ID tenant."),
    Field("client_id", help="The service principal's application id."),
    Field("client_secret_env", help="A variable that holds the service principal's secret."),
    Field("authority", help="Entra ID's address, in a cloud that qdeck doesn't know."),
    Field("token_audience", help="The audience of Batch's tokens, in such a cloud."),
    Field("ca_file", label="CA file", help="Certificates to trust instead of the system's."),
    Field("resource_id", help="The account's resource id, for its quotas and for packages' short names."),
    Field("management_url", label="Management URL", help="The management API, in a cloud that qdeck doesn't know."),
    Field("registry", help="A private container registry, such as NAME.azurecr.io."),
    Field("registry_user", help="The user that nodes pull from it as."),
    Field("registry_password_env", help="A variable that holds that user's password, instead of the keyring."),
    Field("price_per_hour", Kind.NUMBER, help="What a node costs, for pools that don't say."),
    Field("node_memory", Kind.SIZE, help="A node's memory, for VM sizes that qdeck doesn't know."),
    Field("idle_warning", Kind.DURATION, help="How long a node may idle before qdeck warns."),
)


class AzureCloud(NamedTuple):
    # How the addresses of its Batch accounts end.
    domain: str
    authority: str
    token_audience: str


_PUBLIC_CLOUD = AzureCloud(".batch.azure.com", "https://login.microsoftonline.com", "https://batch.core.windows.net/")
_SOVEREIGN_CLOUDS = (
    AzureCloud(".batch.usgovcloudapi.net", "https://login.microsoftonline.us", "https://batch.core.usgovcloudapi.net/"),
    AzureCloud(".batch.chinacloudapi.cn", "https://login.chinacloudapi.cn", "https://batch.chinacloudapi.cn/"),
)
_MANAGEMENT = {
    ".batch.azure.com": "https://management.azure.com",
    ".batch.usgovcloudapi.net": "https://management.usgovcloudapi.net",
    ".batch.chinacloudapi.cn": "https://management.chinacloudapi.cn",
}


@dataclass(frozen=True, slots=True)
class Settings:
    cluster: str
    timeout: float
    url: str
    batch_account: str
    pool: str | None = None
    share_url: str | None = None
    auth: str = KEY
    batch_key_env: str | None = None
    storage_key_env: str | None = None
    tenant_id: str | None = None
    client_id: str | None = None
    client_secret_env: str | None = None
    authority: str | None = None
    token_audience: str | None = None
    registry: str | None = None
    registry_user: str | None = None
    registry_password_env: str | None = None
    ca_file: str | None = None
    resource_id: str | None = None
    management_url: str | None = None
    price_per_hour: float | None = None
    node_memory: int | None = None
    idle_warning: float = 1800

    @classmethod
    def of(cls, config: ClusterConfig) -> "Settings":
        values = dict(config.options)
        if config.host:
            raise UsageError("host: Azure Batch is reached at its url, not through SSH.")
        for key in values.keys() & {"url", "share_url", "authority", "management_url"}:
            values[key] = _address(key, values[key])
        for key in values.keys() & {"batch_key_env", "storage_key_env", "client_secret_env", "registry_password_env"}:
            # The value stays out of the message: the likely mistake is the key itself.
            if not values[key].isidentifier():
                raise UsageError(f"{key}: give the name of an environment variable, not the key.")
        if "ca_file" in values:
            values["ca_file"] = str(Path(values["ca_file"]).expanduser())
        values.setdefault("batch_account", urlsplit(values["url"]).netloc.partition(".")[0])
        values.setdefault("pool", config.queue)
        values.setdefault("auth", SERVICE_PRINCIPAL if "client_id" in values else KEY)
        settings = cls(config.name, config.timeout, **values)
        settings._check()
        return settings

    def _check(self) -> None:
        if self.auth == SERVICE_PRINCIPAL and not (self.tenant_id and self.client_id):
            raise UsageError("auth: a service principal needs tenant_id and client_id.")
        if self.auth != KEY and not self.url.startswith("https:"):
            raise UsageError("url: Entra ID tokens are sent only over https.")
        if bool(self.registry) != bool(self.registry_user):
            raise UsageError("registry: it and registry_user go together.")
        if self.share_url and not urlsplit(self.share_url).path:
            raise UsageError("share_url: end it with the share's name, like .../jobs.")

    @property
    def cloud(self) -> AzureCloud:
        """The one that the account's address or the authority belongs to, with what the config overrides."""
        host = urlsplit(self.url).hostname or ""
        matches = [each for each in _SOVEREIGN_CLOUDS if host.endswith(each.domain) or each.authority == self.authority]
        known = matches[0] if matches else _PUBLIC_CLOUD
        return AzureCloud(known.domain, self.authority or known.authority, self.token_audience or known.token_audience)

    @property
    def management(self) -> str | None:
        """The management API's address. An account in an unknown cloud gets no guess, as its token would go there."""
        host = urlsplit(self.url).hostname or ""
        return self.management_url or next((url for domain, url in _MANAGEMENT.items() if host.endswith(domain)), None)

    @property
    def storage_account(self) -> str:
        """The first word of the share's host, or of its path where the host is a bare address."""
        parts = urlsplit(self.share_url or "")
        names = parts.path.strip("/").split("/")
        return names[0] if len(names) > 1 else parts.netloc.partition(".")[0]


def _address(key: str, text: str) -> str:
    # The portal shows an account's endpoint without its scheme.
    url = text.strip().rstrip("/") if "://" in text else f"https://{text.strip().rstrip('/')}"
    try:
        parts = urlsplit(url)
        whole = bool(parts.hostname) and parts.port != 0 and not any(map(str.isspace, url))
    except ValueError:
        whole = False
    if not whole:
        raise UsageError(f"{key}: that is not a web address.")
    if parts.query or parts.username:
        raise UsageError(f"{key}: leave out the credentials; `qdeck login` asks for them.")
    if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(parts.hostname)):
        raise UsageError(f"{key}: must start with https:// (plain http is accepted on loopback only).")
    return parts.geturl()
