"""The lines above the table: tabs, each cluster's health, and what is wrong."""

import time
from collections.abc import Iterable

from qdeck_store.db.reader import NODES_OLD
from qdeck_store.records import Cluster
from qdeck_store.states import Health
from qdeck_tui.dashboard.drawing.gauges import clock, ticking
from qdeck_tui.dashboard.drawing.spans import Line, Span, joined, spread, width_of
from qdeck_tui.dashboard.session import DashboardSession

HEALTH = {
    Health.NEEDS_LOGIN: ("!", "bad"),
    Health.STALE: ("◌", "warn"),
    Health.CONNECTING: ("◐", "info"),
    Health.OK: ("●", "ok"),
}
NODE_TOPICS = ("nodes", "pools")
_MOST_PROBLEMS = 2
# A repaint every second would be a third of an idle dashboard's CPU time.
AGE_STEP = 5


def tab_bar(tabs: Iterable[str], current: str, status: Line, width: int) -> list[Line]:
    """Where there is too little room the program's name goes, and then the status."""
    line = []
    for number, name in enumerate(tabs, 1):
        show, here = f"screen.show({name!r})", name == current
        line.append(Span(f" {number}", "chip" if here else "key", show))
        line.append(Span(f" {name.title()} ", "chip" if here else "", show))
    program = Span("qdeck ", "mark bold")
    room = width - width_of(line) - width_of(status)
    return [spread([program, *line] if room >= program.width else line, status if room >= 0 else [], width)]


def cluster_strip(session: DashboardSession, width: int) -> Line:
    """Every cluster if they fit; otherwise those in trouble first, and a count of the rest."""
    clusters = list(session.clusters.values())
    line = joined(map(_chip, clusters), "   ")
    if width_of(line) <= width:
        return line or [Span("No clusters" if session.connected else "Starting…", "dim")]
    clusters.sort(key=lambda cluster: list(HEALTH).index(cluster.health))
    line = []
    while clusters and width_of(longer := joined([line, _chip(clusters[0])])) <= width - 20:
        line, clusters = longer, clusters[1:]
    troubled = sum(cluster.health is not Health.OK for cluster in clusters)
    rest = f"+{len(clusters)} ({troubled} not ok)" if troubled else f"+{len(clusters)} ok"
    return joined([line, [Span(rest, "warn" if troubled else "dim", "screen.clusters")] if clusters else []])


def _chip(cluster: Cluster) -> Line:
    glyph, tone = HEALTH[cluster.health]
    click = "screen.clusters"
    chip = [Span(f"{glyph} ", tone, click), Span(cluster.name, "bold", click)]
    if cluster.health is not Health.OK:
        chip.append(Span(f" {cluster.health}", tone, click))
    if cluster.polled_at is not None:
        age = (time.time() - cluster.polled_at) // AGE_STEP * AGE_STEP
        chip.append(Span(f" {ticking(age):<3}", "dim", click))
    return [*chip, Span(" read-only", "dim", click)] if cluster.read_only else chip


def _problem_with(topic: str, cluster: Cluster) -> str | None:
    """What is wrong with a tab's rows, on a cluster whose jobs can be listed."""
    if topic == "jobs":
        return cluster.accounting_error
    if topic == "scratch":
        return cluster.scratch_error
    if cluster.capacity_error != NODES_OLD:
        return cluster.capacity_error
    return f"Its nodes are shown as they were at {clock(cluster.capacity_at or 0)}." if topic in NODE_TOPICS else None


def problems(session: DashboardSession, login_key: str, topic: str) -> list[Line]:
    found = [[Span(session.link_error, "bad")]] if session.link_error else []
    if session.config_error:
        found.append([Span("The config was not reloaded: ", "bad bold"), Span(session.config_error, "bad")])
    for cluster in session.clusters.values() if session.connected else ():
        if cluster.health is Health.NEEDS_LOGIN:
            advice = Span(f"{cluster.name} needs a login: press {login_key}. ", "bad bold", "screen.login")
            found.append([advice, Span(cluster.error or "", "dim")])
        elif cluster.health is Health.STALE:
            notice = Span(f"{cluster.name} is stale: ", "warn bold", "screen.clusters")
            found.append([notice, Span(cluster.error or "its last poll failed.", "warn", "screen.clusters")])
        elif cluster.health is Health.OK and (problem := _problem_with(topic, cluster)):
            name = Span(f"{cluster.name}: ", "warn bold", "screen.clusters")
            found.append([name, Span(problem, "warn", "screen.clusters")])
    return found[:_MOST_PROBLEMS]


def incomplete(session: DashboardSession) -> list[Line]:
    if not session.incomplete:
        return []
    title = Span(f"The list of jobs on {', '.join(session.incomplete)} is incomplete: ", "warn bold")
    return [[title, Span(f"{sum(session.incomplete.values()):,} read so far.", "warn")]]


def maintenance(session: DashboardSession) -> list[Line]:
    now = time.time()
    coming = [each for each in session.maintenance if (each.ends_at or now) >= now]
    if not coming:
        return []
    from qdeck_store.insight.standing import maintenance_notice

    return [[Span(" ".join(maintenance_notice(each, now) for each in coming), "warn", "screen.show('limits')")]]
