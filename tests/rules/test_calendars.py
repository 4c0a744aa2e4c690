"""The calendar, against a model that walks the clock and the days one step at a time."""

import datetime as dt
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from stampsync.config.values import parse_holiday
from stampsync.rules.calendars import DAY, Calendar

HOLIDAYS = parse_holiday("US")
ZONES = st.sampled_from(["UTC", "America/Chicago", "Europe/Berlin", "Australia/Lord_Howe"]).map(ZoneInfo)
ODD_DAYS = ["2024-02-29", "2024-03-10", "2024-03-31", "2024-04-07", "2024-10-06", "2024-10-27", "2024-11-03"]
DATES = st.sampled_from(ODD_DAYS).map(dt.date.fromisoformat) | st.dates(dt.date(2023, 1, 1), dt.date(2025, 1, 31))
SCHEDULES = st.one_of(
    st.tuples(st.just("day"), st.none()),
    st.tuples(st.just("week"), st.sampled_from([None, 1, 2, 7, "first_workday", "last_workday"])),
    st.tuples(st.just("month"), st.sampled_from([None, 1, 15, 29, 31, "first_workday", "last_workday"])),
)


def is_workday(date):
    return date.weekday() < 5 and date not in HOLIDAYS


def quarters(zone, date):
    """Each quarter of an hour of a date, as an instant and as the clock shows it."""
    noon = int(dt.datetime.combine(date, dt.time(12), dt.UTC).timestamp())
    shown = (
        (moment, dt.datetime.fromtimestamp(moment, zone))
        for moment in range(noon - 10**5 // 900 * 900, noon + 10**5, 900)
    )
    return [(moment, clock) for moment, clock in shown if clock.date() == date]


@given(ZONES, DATES, st.sampled_from([0, 1200, 7200]))
def test_an_hour_is_due_after_the_clock_last_shows_it(zone, date, due_after):
    calendar = Calendar(zone, every="hour", due_after=due_after)
    model = {clock.hour: moment + 900 + due_after for moment, clock in quarters(zone, date)}
    assert calendar.deadlines(date) == model
    deadlines = list(model.values())
    assert [calendar.next_deadline(moment) for moment in deadlines[:-1]] == deadlines[1:]
    assert [calendar.last_deadline(moment - 1) for moment in deadlines[1:]] == deadlines[:-1]


@given(ZONES, DATES, SCHEDULES, st.integers(0, 5), st.sampled_from([None, dt.time(18)]))
def test_a_period_is_due_so_many_workdays_after_its_day(zone, date, schedule, after_days, due):
    every, due_on = schedule
    calendar = Calendar(zone, due, after_days, range(5), [HOLIDAYS], every=every, due_on=due_on)
    form = {"day": "%F", "week": "%G-%V", "month": "%Y-%m"}[every]
    period = [day for away in range(-31, 32) if format(day := date + away * DAY, form) == format(date, form)]
    workdays = list(filter(is_workday, period))
    day = workdays[0 if due_on == "first_workday" else -1] if isinstance(due_on, str) else period[:due_on][-1]
    day = [day, *filter(is_workday, (day + ahead * DAY for ahead in range(1, 20)))][after_days]
    clocks = quarters(zone, day)
    deadline = next((moment for moment, clock in clocks if clock.time() == due), clocks[-1][0] + 900)
    assert (calendar.days_of(date), calendar.deadline(date)) == (period, deadline)
    assert calendar.next_deadline(deadline - 1) == calendar.last_deadline(deadline) == deadline
    assert period[0] in calendar.due_between(deadline - 1, deadline)
    assert period[0] not in calendar.due_between(deadline, deadline + 90 * 86_400)
