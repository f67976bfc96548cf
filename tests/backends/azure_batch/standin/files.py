"""The part of Azure Files that qdeck uses, kept in a folder that the nodes mount."""

import hashlib
import io
import os
import re
import shutil
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import unquote, urlsplit
from xml.sax.saxutils import escape

from aiohttp import web

from .signatures import bears_token, signed
from .wire import ACCOUNT

MAX_RANGE = 4 * 1024 * 1024
LINK_SIZE = 1067
# The same in every cloud.
STORAGE_AUDIENCE = "https://storage.azure.com"


def xml(text, status=200, headers=None):
    body = f'<?xml version="1.0" encoding="utf-8"?>{text}'
    return web.Response(text=body, status=status, content_type="application/xml", headers=headers)


def error(status, code):
    body = f"<Error><Code>{code}</Code><Message>{code}\nRequestId:0</Message></Error>"
    return xml(body, status, {"x-ms-error-code": code})


def content(path):
    """A link, which SMB lacks, is kept as the small file that a mount with `mfsymlinks` writes."""
    if not path.is_symlink():
        return path.open("rb")
    target = os.fsencode(os.readlink(path))
    text = b"XSym\n%04d\n%s\n%s\n" % (len(target), hashlib.md5(target).hexdigest().encode(), target)
    return io.BytesIO(text.ljust(LINK_SIZE))


def size_of(path):
    return LINK_SIZE if path.is_symlink() else path.stat().st_size


def is_folder(path):
    return path.is_dir() and not path.is_symlink()


def is_file(path):
    return path.is_symlink() or path.is_file()


def stamps(path):
    changed = path.lstat().st_ctime
    exactly = datetime.fromtimestamp(changed, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0Z")
    return {"ETag": f'"{changed}"', "Last-Modified": formatdate(changed, usegmt=True), "x-ms-file-change-time": exactly}


def locate(account, parts):
    """Names keep their case, but it is ignored."""
    path = account.share_root
    for part in parts:
        if not os.path.lexists(path / part) and is_folder(path):
            part = next((name for name in os.listdir(path) if name.lower() == part.lower()), part)
        path /= part
    return path


def listed(entry, with_times):
    if is_folder(entry):
        return f"<Directory><Name>{escape(entry.name)}</Name><Properties/></Directory>"
    try:
        properties, times = f"<Content-Length>{size_of(entry)}</Content-Length>", stamps(entry)
    except FileNotFoundError:
        return ""
    if with_times:
        properties += f"<ChangeTime>{times['x-ms-file-change-time']}</ChangeTime>"
        properties += f"<Last-Modified>{times['Last-Modified']}</Last-Modified>"
    return f"<File><Name>{escape(entry.name)}</Name><Properties>{properties}</Properties></File>"


def rename(request, account, path):
    source = locate(account, unquote(urlsplit(request.headers["x-ms-file-rename-source"]).path).split("/")[3:])
    if not (is_folder if request.query.get("restype") == "directory" else is_file)(source):
        return error(404, "ResourceNotFound")
    if os.path.lexists(path) and request.headers.get("x-ms-file-rename-replace-if-exists") != "true":
        return error(409, "ResourceAlreadyExists")
    if source.name in account.locked_files:
        return error(409, "SharingViolation")
    source.rename(path)
    return web.Response(headers=stamps(path))


def copy(request, account, path):
    source = locate(account, unquote(urlsplit(request.headers["x-ms-copy-source"]).path).split("/")[3:])
    if not is_file(source):
        return error(404, "CannotVerifyCopySource")
    shutil.copy(source, path, follow_symlinks=False)
    return web.Response(status=202, headers=stamps(path) | {"x-ms-copy-id": "1", "x-ms-copy-status": "success"})


def share(request, account):
    if request.query.get("comp") == "stats":
        used = sum(path.stat().st_size for path in account.share_root.rglob("*") if path.is_file())
        return xml(f"<ShareStats><ShareUsageBytes>{used}</ShareUsageBytes></ShareStats>")
    return web.Response(headers={**stamps(account.share_root), "x-ms-share-quota": str(account.share_quota_gib)})


def directory(request, account, path):
    if request.method == "PUT":
        if os.path.lexists(path):
            return error(409, "ResourceAlreadyExists" if is_folder(path) else "ResourceTypeMismatch")
        path.mkdir()
        return web.Response(status=201, headers=stamps(path))
    if not is_folder(path):
        return error(404, "ResourceNotFound")
    if request.method == "DELETE":
        if any(path.iterdir()):
            return error(409, "DirectoryNotEmpty")
        path.rmdir()
        return web.Response(status=202)
    names = sorted(name for name in os.listdir(path) if name.startswith(request.query.get("prefix", "")))
    entries = [path / name for name in names if name >= request.query.get("marker", "")]
    with_times = "Timestamps" in request.query.get("include", "")
    page = "".join(listed(entry, with_times) for entry in entries[: account.page_size])
    marker = escape(entries[account.page_size].name) if len(entries) > account.page_size else ""
    return xml(
        f'<EnumerationResults ServiceEndpoint="{request.url.origin()}" ShareName="{account.share}" '
        f'DirectoryPath=""><Entries>{page}</Entries><NextMarker>{marker}</NextMarker></EnumerationResults>'
    )


def wanted_range(request):
    first, last = request.headers["x-ms-range"].removeprefix("bytes=").split("-")
    return int(first), int(last or 2**62)


async def write(request, path):
    if request.query.get("comp") == "range":
        (first, last), data = wanted_range(request), await request.read()
        if len(data) > MAX_RANGE:
            return error(413, "RequestBodyTooLarge")
        if last >= path.stat().st_size or len(data) != last - first + 1:
            return error(416, "InvalidRange")
        with path.open("r+b") as file:
            file.seek(first)
            file.write(data)
    else:
        with path.open("wb") as file:
            file.truncate(int(request.headers["x-ms-content-length"]))
        path.chmod(0o777)  # SMB keeps no modes: a mount gives every file the same one.
    return web.Response(status=201, headers=stamps(path))


def read(request, path, kind):
    size, headers = size_of(path), stamps(path) | kind
    if request.method == "HEAD":
        return web.Response(headers={**headers, "Content-Length": str(size)})
    if "x-ms-range" not in request.headers:
        with content(path) as file:
            return web.Response(body=file.read(), headers=headers)
    first, last = wanted_range(request)
    if first >= size:
        return error(416, "InvalidRange")
    last = min(last, size - 1)
    with content(path) as file:
        file.seek(first)
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        return web.Response(status=206, body=file.read(last - first + 1), headers=headers)


async def handle(request):
    account = request.app[ACCOUNT]
    account.requests.append((request.method, request.path, dict(request.query)))
    of_share = request.query.get("restype") == "share"
    by_token = bears_token(request, account, STORAGE_AUDIENCE) and "x-ms-file-request-intent" in request.headers
    if not (by_token or signed(request, account.storage_name, account.storage_key, "x-ms-")):
        return error(403, "AuthenticationFailed")
    # The roles for files' data don't cover the share's own properties.
    if by_token and of_share and not account.has_reader_role:
        return error(403, "AuthorizationPermissionMismatch")
    _, owner, name, *parts = request.path.rstrip("/").split("/")
    if (owner, name) != (account.storage_name, account.share):
        return error(404, "ShareNotFound")
    if of_share:
        return share(request, account)
    if any(part == ".." or re.search(r'["\\:|<>*?\x00-\x1f]', part) for part in parts):
        return error(400, "InvalidResourceName")
    path = locate(account, parts)
    if not is_folder(path.parent):
        return error(404, "ParentNotFound")
    if request.query.get("comp") == "rename":
        return rename(request, account, path)
    if request.query.get("restype") == "directory":
        return directory(request, account, path)
    if "x-ms-copy-source" in request.headers:
        return copy(request, account, path)
    if request.method == "PUT":
        return await write(request, path)
    if not is_file(path):
        return error(404, "ResourceNotFound")
    if request.method != "HEAD" and path.name in account.locked_files:
        return error(409, "SharingViolation")
    if request.method == "DELETE":
        path.unlink()
        return web.Response(status=202)
    return read(request, path, {"x-ms-type": "File"})
