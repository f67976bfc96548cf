"""Moments, for scripts and for sentences."""

import time


def iso(moment: float | None) -> str | None:
    return None if moment is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def epoch(moment: str | None) -> float | None:
    from datetime import datetime

    return None if moment is None else datetime.fromisoformat(moment).timestamp()


def format_moment(moment: float) -> str:
    """Local time to the minute, with the date unless it is today."""
    local = time.localtime(moment)
    return time.strftime("%H:%M" if local[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M", local)


def format_to_the_second(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def format_date(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))
