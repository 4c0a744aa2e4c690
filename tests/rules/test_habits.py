import random

from stampsync.rules.habits import RHYTHMS, Habit


def flagged(sizes, sums=None, every="day"):
    habit, rhythm, found = Habit(), RHYTHMS[every], []
    for period, size in enumerate(sizes):
        checksum = sums[period] if sums else period + 1
        found += [period] * bool(habit.judge(rhythm, period, size, checksum))
        habit.learn(rhythm, period, size, checksum, is_second=False)
    return found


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
