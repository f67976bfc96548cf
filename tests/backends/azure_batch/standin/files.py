"""The part of Azure Files that qdeck uses, kept in a folder that the nodes mount."""

import re
from email.utils import formatdate
from xml.sax.saxutils import escape

from aiohttp import web

from .signatures import bears_token, signed
from .wire import ACCOUNT

MAX_RANGE = 4 * 1024 * 1024


def xml(text, status=200, headers=None):
    body = f'<?xml version="1.0" encoding="utf-8"?>{text}'
    return web.Response(text=body, status=status, content_type="application/xml", headers=headers)


def error(status, code):
    body = f"<Error><Code>{code}</Code><Message>{code}\nRequestId:0</Message></Error>"
    return xml(body, status, {"x-ms-error-code": code})


def stamps(path):
    changed = path.stat().st_mtime
    return {"ETag": f'"{changed}"', "Last-Modified": formatdate(changed, usegmt=True)}


def share(request, account):
    if request.query.get("comp") == "stats":
        used = sum(path.stat().st_size for path in account.share_root.rglob("*") if path.is_file())
        return xml(f"<ShareStats><ShareUsageBytes>{used}</ShareUsageBytes></ShareStats>")
    return web.Response(headers={**stamps(account.share_root), "x-ms-share-quota": str(account.share_quota_gib)})


def directory(request, account, path):
    if request.method == "PUT":
        if path.exists():
            return error(409, "ResourceAlreadyExists")
        path.mkdir()
        return web.Response(status=201, headers=stamps(path))
    if not path.is_dir():
        return error(404, "ResourceNotFound")
    if request.method == "DELETE":
        if any(path.iterdir()):
            return error(409, "DirectoryNotEmpty")
        path.rmdir()
        return web.Response(status=202)
    entries = sorted(entry for entry in path.iterdir() if entry.name >= request.query.get("marker", ""))
    listed = "".join(
        f"<Directory><Name>{escape(entry.name)}</Name><Properties/></Directory>"
        if entry.is_dir()
        else f"<File><Name>{escape(entry.name)}</Name><Properties>"
        f"<Content-Length>{entry.stat().st_size}</Content-Length></Properties></File>"
        for entry in entries[: account.page_size]
    )
    marker = escape(entries[account.page_size].name) if len(entries) > account.page_size else ""
    return xml(
        f'<EnumerationResults ServiceEndpoint="{request.url.origin()}" ShareName="{account.share}" '
        f'DirectoryPath=""><Entries>{listed}</Entries><NextMarker>{marker}</NextMarker></EnumerationResults>'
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


def read(request, path):
    size, headers = path.stat().st_size, {**stamps(path), "x-ms-type": "File"}
    if request.method == "HEAD":
        return web.Response(headers={**headers, "Content-Length": str(size)})
    if "x-ms-range" not in request.headers:
        return web.Response(body=path.read_bytes(), headers=headers)
    first, last = wanted_range(request)
    if first >= size:
        return error(416, "InvalidRange")
    last = min(last, size - 1)
    with path.open("rb") as file:
        file.seek(first)
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        return web.Response(status=206, body=file.read(last - first + 1), headers=headers)


async def handle(request):
    account = request.app[ACCOUNT]
    account.requests.append((request.method, request.path, dict(request.query)))
    of_share = request.query.get("restype") == "share"
    # A token opens files and folders, given the backup intent, but not the share's own properties.
    by_token = bears_token(request, account) and "x-ms-file-request-intent" in request.headers and not of_share
    if not (by_token or signed(request, account.storage_name, account.storage_key, "x-ms-")):
        return error(403, "AuthenticationFailed")
    _, owner, name, *parts = request.path.rstrip("/").split("/")
    if (owner, name) != (account.storage_name, account.share):
        return error(404, "ShareNotFound")
    if of_share:
        return share(request, account)
    if any(part == ".." or re.search(r'["\\:|<>*?\x00-\x1f]', part) for part in parts):
        return error(400, "InvalidResourceName")
    path = account.share_root.joinpath(*parts)
    if not path.parent.is_dir():
        return error(404, "ParentNotFound")
    if request.query.get("restype") == "directory":
        return directory(request, account, path)
    if request.method == "PUT":
        return await write(request, path)
    if not path.is_file():
        return error(404, "ResourceNotFound")
    if request.method == "DELETE":
        path.unlink()
        return web.Response(status=202)
    return read(request, path)
