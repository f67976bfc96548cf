"""Questions that the clusters answer with a table: a colleague's jobs, and the user's own spending."""

from collections.abc import Sequence

from qdeck import listing, spending
from qdeck.freshness import as_of
from qdeck.job_words import gpu_request, state_note
from qdeck.session import Session
from qdeck_store.errors import UsageError
from qdeck_store.forms import Field
from qdeck_store.text.units import format_duration, parse_duration
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.forms.page import Page, table_page
from qdeck_tui.dashboard.session import DashboardSession

_Rows = list[Sequence[object]]


class ColleaguesForm(Form[Page]):
    def __init__(self, session: DashboardSession) -> None:
        self._session = session
        fields = [Field("user", help="A login name."), Field("account", help="Everyone's jobs in this account.")]
        super().__init__("List other people's jobs", fields, {}, focus="user")

    async def apply(self) -> Page:
        user, account = (self.values().get(key) or None for key in ("user", "account"))
        if not (user or account):
            raise UsageError("Give a user or an account.")

        def ask(session: Session) -> _Rows:
            jobs, clusters = listing.jobs(session, user=user, account=account)
            return [
                (
                    job.ref,
                    job.name,
                    job.user,
                    job.account,
                    job.state,
                    job.queue,
                    job.slots,
                    gpu_request(job),
                    _duration(job.elapsed(as_of(job.cluster, clusters))),
                    state_note(job),
                )
                for job in jobs
            ]

        self.say("Asking the clusters…")
        rows, notes = await self._session.run_noting(ask)
        headings = ("REF", "NAME", "USER", "ACCOUNT", "STATE", "QUEUE", "SLOTS", "GPUS", "TIME", "NOTE")
        return table_page(f"Jobs of {' in '.join(filter(None, [user, account]))}", headings, rows, notes)


class SpendingForm(Form[Page]):
    def __init__(self, session: DashboardSession) -> None:
        self._session = session
        since = Field("since", required=True, help="How far back to count, like 7d or 30d.")
        super().__init__("Add up your jobs", [since], {"since": "30d"}, focus="since")

    async def apply(self) -> Page:
        seconds = parse_duration(self.controls["since"].text.strip())
        self.say("Asking the clusters…")
        found, notes = await self._session.run_noting(lambda session: spending.spending(session, seconds))
        rows: _Rows = list(spending.table(found))
        return table_page(f"Your jobs of the last {format_duration(seconds)}", spending.HEADINGS, rows, notes)


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)
