import random

from stampsync.rules.habits import RHYTHMS, Sent, departure


def flagged(sizes, sums=None, every="day"):
    rhythm, sent = RHYTHMS[every], [Sent(size, sums[at] if sums else at + 1) for at, size in enumerate(sizes)]
    histories = ({at: sent[at] for at in range(max(period - rhythm.kept, 0), period)} for period in range(len(sent)))
    return [period for period, history in enumerate(histories) if departure(rhythm, history, period, sent[period])]


def test_a_small_sunday_is_ordinary_and_a_monday_of_that_size_is_not():
    pick = random.Random(1)
    sizes = [int((3000 if day % 7 == 6 else 30_000) * pick.uniform(0.8, 1.2)) for day in range(100)]
    sizes[35] = sizes[49] = 3000
    assert flagged(sizes) == [35, 49]


def test_a_small_night_is_ordinary_and_a_noon_of_that_size_is_not():
    sizes = [1000 if hour % 24 < 6 else 20_000 for hour in range(200)]
    sizes[108] = 1000
    assert flagged(sizes, every="hour") == [108]


def test_a_new_level_is_accepted_after_three_files():
    assert flagged([1000] * 30 + [9000] * 60) == [30, 31, 32]


def test_repeats_that_are_a_habit_are_ordinary():
    assert flagged([500] * 60, [7] * 60) == []
    sundays = [day + (day % 7 != 6) for day in range(60)]
    sundays[37] = sundays[36]
    assert flagged([500] * 60, sundays) == [37]
