-- The tables of rosters that format 1 lacks. Both a new ledger and a migrated one get these.

CREATE TABLE excuses (
    feed TEXT NOT NULL,
    date TEXT NOT NULL,
    key TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (feed, date, key)
) WITHOUT ROWID;

-- Each roster that a feed has had. The highest number is the one in use.
CREATE TABLE roster_versions (
    feed TEXT NOT NULL,
    number INTEGER NOT NULL,
    digest TEXT NOT NULL,
    roster TEXT NOT NULL,      -- JSON
    PRIMARY KEY (feed, number)
);

-- The roster that a period was checked against, and when it first was, past its deadline.
CREATE TABLE checked_periods (
    feed TEXT NOT NULL,
    date TEXT NOT NULL,
    digest TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (feed, date)
) WITHOUT ROWID;

-- How far deadlines had been checked when the clock went back.
CREATE TABLE clock_setbacks (
    feed TEXT PRIMARY KEY,
    time REAL NOT NULL
) WITHOUT ROWID;

-- The size and checksum that each entry sent in a period. A batch adds one part: a row for each file would slow the move.
-- A feed that has none gets them from `files`.
CREATE TABLE habits (
    feed TEXT NOT NULL,
    period INTEGER NOT NULL,   -- as rules/habits.py numbers them
    part INTEGER NOT NULL,
    sent TEXT NOT NULL,        -- JSON
    PRIMARY KEY (feed, period, part)
);
