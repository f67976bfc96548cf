"""Shared-key checks, written from the REST documentation rather than with the SDKs' signers."""

import base64
import hmac
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

STANDARD_HEADERS = [
    "Content-Encoding",
    "Content-Language",
    "Content-Length",
    "Content-MD5",
    "Content-Type",
    "Date",
    "If-Modified-Since",
    "If-Match",
    "If-None-Match",
    "If-Unmodified-Since",
    "Range",
]


def signed(request, name, key, prefix):
    """Whether the request is fresh and signed with this key. `prefix` starts the service's own headers."""
    headers = {header.lower(): value for header, value in request.headers.items()}
    sent = headers.get(prefix + "date")
    if not sent or abs(datetime.now(UTC) - parsedate_to_datetime(sent)) > timedelta(minutes=15):
        return False
    # Storage signs an empty body's length as nothing; Batch does so only for reads.
    if headers.get("content-length", "0") == "0":
        headers["content-length"] = "0" if prefix == "ocp-" and request.method not in ("GET", "HEAD") else ""
    lines = [request.method, *(headers.get(header.lower(), "") for header in STANDARD_HEADERS)]
    lines += [f"{header}:{headers[header]}" for header in sorted(headers) if header.startswith(prefix)]
    lines.append(f"/{name}{request.rel_url.raw_path}")
    lines += [f"{parameter.lower()}:{value}" for parameter, value in sorted(request.query.items())]
    digest = hmac.digest(base64.b64decode(key), "\n".join(lines).encode(), "sha256")
    return headers.get("authorization") == f"SharedKey {name}:{base64.b64encode(digest).decode()}"


def bears_token(request, account):
    return request.secure and request.headers.get("Authorization", "").removeprefix("Bearer ") in account.tokens
