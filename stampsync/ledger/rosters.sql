-- The tables of rosters that format 1 lacks. Both a new ledger and a migrated one get these.

CREATE TABLE excuses (
    feed TEXT NOT NULL,
    date TEXT NOT NULL,
    key TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (feed, date, key)
) WITHOUT ROWID;
