"""Whether traffic to a host stays on this machine, so that a secret may go to it over plain http."""

import ipaddress


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"
