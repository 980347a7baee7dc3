"""What happens at set times: crons fire, and threads expire. Any number of processes may do it."""

from __future__ import annotations

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from surestep.errors import StorageError, ThreadBusyError
from surestep.server import _accepting, _ending, _threads
from surestep.server._auth import Caller, User
from surestep.server._bodies import CronBody
from surestep.server._database import Sql, Where
from surestep.server._errors import Refusal, log
from surestep.server._records import Cron, now, time_text
from surestep.server._services import Services


def next_time(cron: Cron) -> str | None:
    """Return when a cron is next due. Times that have passed by now are not made up for."""
    try:
        zone = ZoneInfo(cron.timezone) if cron.timezone else UTC
    except (KeyError, ValueError, OSError):
        raise Refusal(422, f"timezone: {cron.timezone!r} is no name such as Asia/Tokyo.") from None
    fields = cron.schedule.split()
    seconds_first = " ".join(fields[5:] + fields[:5])  # The protocol has them last.
    try:
        time = next(CronSim(seconds_first, datetime.now(zone)), None)
    except CronSimError as error:
        raise Refusal(
            422, f"schedule: {error}. Give five fields, or six with seconds last."
        ) from None
    if time is None or (cron.end_time and time_text(time) > cron.end_time):
        return None
    return time_text(time)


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
    caller = Caller(services.auth, User(cron.caller) if cron.caller else None)
    try:
        draft = await _accepting.draft(services, caller, cron.thread_id, body, label)
        await _accepting.accept(services, [draft], advance)
    except _AlreadyFired:
        pass
    except StorageError:
        raise
    except Exception as error:
        unexpected = not isinstance(error, Refusal)
        log.error("Cron %s started no run: %s", cron.cron_id, error, exc_info=unexpected)
        await db.update(db.crons, still_due, next_run_date=following)


async def sweep_threads(services: Services) -> None:
    db, limit = services.db, services.settings.thread_ttl.sweep_limit

    def expired(**equal: str) -> Where:
        return Where(**equal).also("expires_at <= ? AND status <> 'busy'", now())

    for thread in await db.select(db.threads, expired(), f"LIMIT {limit}"):
        id = thread.thread_id
        try:
            if thread.ttl_strategy == "keep_latest":
                await services.saver.aprune([id], strategy="keep_latest")
                await db.update(db.threads, expired(thread_id=id), expires_at=None)
            elif await db.update(db.threads, expired(thread_id=id), **_threads.hidden()):
                await _ending.delete_thread(services, id)
        except ThreadBusyError:
            continue  # It is in use, so it is left for the next sweep.
