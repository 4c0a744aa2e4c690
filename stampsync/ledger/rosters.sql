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

-- What each entry usually sends, so that judging a file reads one row. It is made anew from `files` if it is empty.
CREATE TABLE habits (
    feed TEXT NOT NULL,
    entry TEXT NOT NULL,
    habit TEXT NOT NULL,       -- JSON
    PRIMARY KEY (feed, entry)
);
