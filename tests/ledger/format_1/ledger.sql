PRAGMA application_id = 1937010032;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    route INTEGER NOT NULL,
    run INTEGER NOT NULL,
    time REAL NOT NULL,
    outcome TEXT NOT NULL,     -- delivered, duplicate, quarantined or deleted
    date TEXT NOT NULL,
    source TEXT NOT NULL,      -- relative to the route's source
    name TEXT,                 -- the first version's path, relative to the route's destination
    version INTEGER NOT NULL,
    size INTEGER NOT NULL,
    checksum TEXT NOT NULL,
    fields TEXT NOT NULL,      -- JSON, or empty
    identity TEXT NOT NULL,
    changed_ns INTEGER,
    hidden INTEGER NOT NULL,   -- the source was in a hideout
    reason TEXT,
    removed_time REAL,         -- NULL while the source is there
    removed_run INTEGER        -- NULL if it was found to be gone
);
INSERT INTO "files" VALUES(1,1,1,1.79890141877330803866e+09,'delivered','2024-01-15','A.csv','date=2024-01-15/A_20240115.csv',1,4,'blake3:c8273fb75f137bf3ab9ea461e62689cd002e69c7d4f4d25c891dc6c9bcdfc033','{"store":"A"}','1589676:4:1700000000000000000',1798901418580998105,1,NULL,1.79890141877402973177e+09,1);
INSERT INTO "files" VALUES(2,1,1,1.79890141877330803866e+09,'delivered','2024-01-15','B.csv','date=2024-01-15/B_20240115.csv',1,4,'blake3:d8778fb787d3921d69301855b1ca292da89f98d32d1579f9d2c071164edb9980','{"store":"B"}','1589680:4:1798901418580998105',1798901418580998105,1,NULL,1.79890141877402973177e+09,1);
INSERT INTO "files" VALUES(3,1,1,1.79890141877330803866e+09,'delivered','2024-01-15','D.csv','date=2024-01-15/D_20240115.csv',1,8,'blake3:045f2a3db73137a666ef7d692416176fd86ddb1e65ed1390e883d9fde75a591d','{"store":"D"}','1589686:8:1798901418580998105',1798901418580998105,1,NULL,1.79890141877402973177e+09,1);
CREATE TABLE follow_ups (
    feed TEXT NOT NULL,
    task TEXT NOT NULL,
    date TEXT NOT NULL,
    last_file INTEGER NOT NULL,
    PRIMARY KEY (feed, task, date)
) WITHOUT ROWID;
CREATE TABLE intents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    route INTEGER NOT NULL,
    receipts BLOB NOT NULL
);
INSERT INTO "intents" VALUES(2,1,X'919CA964656C697665726564AA323032342D30312D3135A5432E637376BE646174653D323032342D30312D31352F435F32303234303131352E6373760104D947626C616B65333A38366462323132366464313135616231633064313434663030326663633936383730373035636536666238386232323038656332663165646263333562653938AD7B2273746F7265223A2243227DBD313538393732363A343A31373938393031343139333336333436383634CF18F6FB4F55A6F59D01C0');
CREATE TABLE missing (
    feed TEXT NOT NULL,
    date TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (feed, date, key)
) WITHOUT ROWID;
INSERT INTO "missing" VALUES('sales','2024-01-15','C');
INSERT INTO "missing" VALUES('sales','2024-01-15','E');
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    notifier TEXT NOT NULL,
    feed TEXT NOT NULL,
    time REAL NOT NULL,
    event TEXT NOT NULL        -- JSON
);
INSERT INTO "outbox" VALUES(1,'webhook','sales',1.79890141877348399158e+09,'{"event":"delivered","run":"20270102T145018-1bd3ec","feed":"sales","date":"2024-01-15","source":"/srv/shop/landing/A.csv","destination":"/srv/shop/raw/date=2024-01-15/A_20240115.csv","size":4,"checksum":"blake3:c8273fb75f137bf3ab9ea461e62689cd002e69c7d4f4d25c891dc6c9bcdfc033","fields":{"store":"A"}}');
INSERT INTO "outbox" VALUES(2,'webhook','sales',1.79890141877348399158e+09,'{"event":"delivered","run":"20270102T145018-1bd3ec","feed":"sales","date":"2024-01-15","source":"/srv/shop/landing/B.csv","destination":"/srv/shop/raw/date=2024-01-15/B_20240115.csv","size":4,"checksum":"blake3:d8778fb787d3921d69301855b1ca292da89f98d32d1579f9d2c071164edb9980","fields":{"store":"B"}}');
INSERT INTO "outbox" VALUES(3,'webhook','sales',1.79890141877348399158e+09,'{"event":"delivered","run":"20270102T145018-1bd3ec","feed":"sales","date":"2024-01-15","source":"/srv/shop/landing/D.csv","destination":"/srv/shop/raw/date=2024-01-15/D_20240115.csv","size":8,"checksum":"blake3:045f2a3db73137a666ef7d692416176fd86ddb1e65ed1390e883d9fde75a591d","fields":{"store":"D"}}');
INSERT INTO "outbox" VALUES(4,'webhook','sales',1.79890141877535462379e+09,'{"event":"missing","run":"20270102T145018-1bd3ec","feed":"sales","date":"2024-01-15","fields":{"store":"C"},"reason":"nothing came"}');
INSERT INTO "outbox" VALUES(5,'webhook','sales',1.79890141877535462379e+09,'{"event":"missing","run":"20270102T145018-1bd3ec","feed":"sales","date":"2024-01-15","fields":{"store":"E"},"reason":"nothing came"}');
INSERT INTO "outbox" VALUES(6,'webhook','sales',1.79890141927587246897e+09,'{"event":"failed","run":"20270102T145018-1bd3ec","feed":"sales","date":"2024-01-15","source":"/srv/shop/raw/date=2024-01-15/D_20240115.csv","reason":"line 2: the file ends inside quotes","step":"merge"}');
INSERT INTO "outbox" VALUES(7,'webhook','sales',1.79890141927587246897e+09,'{"event":"failed","run":"20270102T145018-1bd3ec","feed":"sales","date":"2024-01-15","source":"/srv/shop/raw/date=2024-01-15/D_20240115.csv","reason":"line 2: the file ends inside quotes","step":"load"}');
CREATE TABLE problems (
    feed TEXT NOT NULL,
    area TEXT NOT NULL,        -- feed, file, step or notify
    subject TEXT NOT NULL,
    event TEXT NOT NULL,
    date TEXT,
    fields TEXT NOT NULL,
    reason TEXT NOT NULL,
    since REAL NOT NULL,
    PRIMARY KEY (feed, area, subject)
) WITHOUT ROWID;
INSERT INTO "problems" VALUES('sales','notify','webhook','failed',NULL,'','127.0.0.1 is unreachable: Connection refused',1.7989014192860879898e+09);
INSERT INTO "problems" VALUES('sales','step','load: /srv/shop/raw/date=2024-01-15/D_20240115.csv','failed','2024-01-15','','line 2: the file ends inside quotes',1.79890141926449155813e+09);
INSERT INTO "problems" VALUES('sales','step','merge: /srv/shop/raw/date=2024-01-15/D_20240115.csv','failed','2024-01-15','','line 2: the file ends inside quotes',1.798901418859796524e+09);
CREATE TABLE releases (
    route INTEGER NOT NULL,
    sidecar TEXT NOT NULL,
    sidecar_version TEXT NOT NULL,
    source TEXT NOT NULL,
    identity TEXT NOT NULL,
    used_ns INTEGER,
    PRIMARY KEY (route, sidecar, source)
) WITHOUT ROWID;
CREATE TABLE roster_checks (
    feed TEXT PRIMARY KEY,
    time REAL NOT NULL
) WITHOUT ROWID;
INSERT INTO "roster_checks" VALUES('sales',1.79890141877469396589e+09);
CREATE TABLE routes (
    id INTEGER PRIMARY KEY,
    feed TEXT NOT NULL,
    source TEXT NOT NULL,
    destination TEXT NOT NULL,
    UNIQUE (feed, source, destination)
);
INSERT INTO "routes" VALUES(1,'sales','landing','raw');
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    started REAL NOT NULL,
    command TEXT NOT NULL,
    user TEXT NOT NULL,
    host TEXT NOT NULL
);
INSERT INTO "runs" VALUES(1,'20270102T145018-1bd3ec',1.79890141876928615571e+09,'once','stampsync','localhost');
CREATE TABLE step_results (
    feed TEXT NOT NULL,
    step TEXT NOT NULL,
    date TEXT NOT NULL,
    file INTEGER NOT NULL,
    parked TEXT,               -- the reason, if the step could not read the file
    PRIMARY KEY (feed, step, date, file)
) WITHOUT ROWID;
INSERT INTO "step_results" VALUES('sales','2a993e116cb4a0d7','2024-01-15',1,NULL);
INSERT INTO "step_results" VALUES('sales','2a993e116cb4a0d7','2024-01-15',2,NULL);
INSERT INTO "step_results" VALUES('sales','2a993e116cb4a0d7','2024-01-15',3,'line 2: the file ends inside quotes');
INSERT INTO "step_results" VALUES('sales','40d81e6cf798d4f1','2024-01-15',1,NULL);
INSERT INTO "step_results" VALUES('sales','40d81e6cf798d4f1','2024-01-15',2,NULL);
INSERT INTO "step_results" VALUES('sales','40d81e6cf798d4f1','2024-01-15',3,'line 2: the file ends inside quotes');
INSERT INTO "step_results" VALUES('sales','c80f84dd33ce8503','2024-01-15',1,NULL);
INSERT INTO "step_results" VALUES('sales','c80f84dd33ce8503','2024-01-15',2,NULL);
INSERT INTO "step_results" VALUES('sales','c80f84dd33ce8503','2024-01-15',3,NULL);
CREATE INDEX files_by_date ON files (route, date);
CREATE INDEX files_by_name ON files (name);
CREATE INDEX files_by_run ON files (run);
CREATE INDEX files_removed_later ON files (removed_run) WHERE removed_run != run;
CREATE INDEX files_unremoved ON files (route, source) WHERE removed_time IS NULL;
CREATE INDEX releases_by_source ON releases (route, source);
CREATE INDEX outbox_by_notifier ON outbox (notifier, feed);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('intents',2);
INSERT INTO "sqlite_sequence" VALUES('outbox',7);
COMMIT;
