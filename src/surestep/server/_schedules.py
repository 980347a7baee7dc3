"""What happens at set times: crons fire, and threads expire. Any number of processes may do it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from croniter import croniter
from cronsim import CronSim, CronSimError

from surestep._runs.records import now, time_text
from surestep._runs.tables import Sql, Where
from surestep.errors import StorageUnavailableError, ThreadBusyError
from surestep.server import _accepting, _cancelling, _threads
from surestep.server._access import Access
from surestep.server._bodies import CronBody
from surestep.server._errors import Refusal, log
from surestep.server._records import Cron
from surestep.server._services import Services
from surestep.server._users import User


def reader_for(schedule: str) -> str:
    """Name the library that is to read a new schedule.

    LangGraph's schedules mean what croniter says. cronsim has a few more forms, such as ``LW``, and
    still reads the crons that were stored under it, since croniter would give some other days.
    """
    is_read = croniter.is_valid(schedule) and any(_croniter_times(schedule, datetime.now(UTC)))
    return "croniter" if is_read else "cronsim"


def next_time(cron: Cron) -> str | None:
    """Return when a cron is next due. Times that have passed by now are not made up for."""
    try:
        zone = ZoneInfo(cron.timezone) if cron.timezone else UTC
    except (KeyError, ValueError, OSError):
        raise Refusal(422, f"timezone: {cron.timezone!r} is no name such as Asia/Tokyo.") from None
    read = _croniter_times if cron.read_by == "croniter" else _cronsim_times
    times = read(cron.schedule, present := datetime.now(zone))
    # In the hour that repeats when clocks go back, the next time on the clock may be past.
    time = next((time for time in times if time.timestamp() > present.timestamp()), None)
    if time is None or (cron.end_time and time_text(time) > cron.end_time):
        return None
    return time_text(time)


def _croniter_times(schedule: str, start: datetime) -> Iterator[datetime]:
    # croniter takes 9-9 for every hour, and fires a daily job twice when clocks go back.
    schedule = re.sub(r"\b(\w+)-\1\b(/\d+)?", r"\1", schedule)
    is_periodic = any(field.startswith(("*", "@hourly")) for field in schedule.split()[:2])
    for time in croniter(schedule, start, max_years_between_matches=50).all_next(datetime):
        if is_periodic or not time.fold:
            yield time


def _cronsim_times(schedule: str, start: datetime) -> Iterator[datetime]:
    fields = schedule.split()
    try:
        return CronSim(" ".join(fields[5:] + fields[:5]), start)  # It has the seconds first.
    except CronSimError as error:
        raise Refusal(
            422, f"schedule: {error}. Give five fields, six with seconds last, or such as @daily."
        ) from None


class _AlreadyFired(Exception):
    pass


async def fire(services: Services, cron: Cron) -> None:
    """Start the run that is due. It is stored together with the next time, so it starts once."""
    db, following = services.db, next_time(cron)
    still_due = Where(cron_id=cron.cron_id, next_run_date=cron.next_run_date, enabled=True)

    def advance(tx: Sql) -> None:
        if not db.crons.update(tx, still_due, next_run_date=following):
            raise _AlreadyFired

    body = CronBody.model_validate(cron.payload)
    label = {"cron_id": cron.cron_id}
    body.metadata = cron.metadata | label
    body.on_completion = "keep" if cron.on_run_completed == "keep" else "delete"
    access = Access(services, User.restore(cron.caller))
    try:
        draft = await _accepting.draft(services, access, cron.thread_id, body, label)
        await _accepting.accept(services, [draft], advance)
    except _AlreadyFired:
        pass
    except StorageUnavailableError:
        raise
    except Exception as error:
        unexpected = not isinstance(error, Refusal)
        log.error("Cron %s started no run: %s", cron.cron_id, error, exc_info=unexpected)
        await db.update(db.crons, still_due, next_run_date=following)


async def sweep_threads(services: Services) -> bool:
    """Delete or prune the threads that have expired. Tell whether more may be left."""
    db, limit = services.db, services.settings.thread_ttl.sweep_limit
    due = Where().also("expires_at <= ? AND status <> 'busy'", now())
    swept = 0
    for thread in await db.select(db.threads, due, f"LIMIT {limit}"):
        id, expiry = thread.thread_id, _threads.expiry_of(thread)
        unchanged = Where(thread_id=id, expires_at=thread.expires_at, updated_at=thread.updated_at)
        try:
            if expiry and expiry > now():
                await db.update(db.threads, unchanged, expires_at=expiry)
            elif thread.ttl_strategy == "keep_latest":
                await services.saver.aprune([id], strategy="keep_latest")
                await db.update(db.threads, unchanged, expires_at=None)
            elif await db.update(db.threads, unchanged, **_threads.hidden()):
                await _cancelling.delete_thread(services, id)
        except ThreadBusyError:
            continue  # It is in use, so it is left for the next sweep.
        swept += 1
    return swept == limit
