PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE failures (job TEXT, number INTEGER, error TEXT, items TEXT, PRIMARY KEY (job, number));
INSERT INTO "failures" VALUES('18f3f940471663ad',2,'ValueError: a negative number','[-2]');
CREATE TABLE inputs (job TEXT, key TEXT, value TEXT, PRIMARY KEY (job, key)) WITHOUT ROWID;
INSERT INTO "inputs" VALUES('18f3f940471663ad','<folder>/in/a.jsonl','"<folder>/in/a.jsonl"');
INSERT INTO "inputs" VALUES('18f3f940471663ad','<folder>/in/b.jsonl','"<folder>/in/b.jsonl"');
CREATE TABLE jobs (
    id TEXT UNIQUE, spec TEXT, source TEXT, status TEXT, error TEXT, start_time TEXT, end_time TEXT,
    items INTEGER, batches INTEGER, enqueued INTEGER DEFAULT 0, is_marked INTEGER DEFAULT 0,
    succeeded INTEGER DEFAULT 0, given_up INTEGER DEFAULT 0, failed_attempts INTEGER DEFAULT 0,
    seconds REAL DEFAULT 0
);
INSERT INTO "jobs" VALUES('50c7c072d9dbe07d','{"job_id": "50c7c072d9dbe07d", "model": "double", "created_time": "2026-12-26T20:20:21.396+00:00", "model_version": null, "output": "<folder>/out", "workers": 1, "attempts": 2, "timeout": null, "payload": null, "config": {}, "sqs_url": null, "sqs_dead_letter_queue": null}','{"kind": "item_list", "batch_size": 1, "paths": [], "includes": [], "excludes": []}','status_succeeded',NULL,'2026-12-26T20:20:21.398+00:00','2026-12-26T20:20:21.443+00:00',1,1,1,1,1,0,0,1.3271319999148545321e-03);
INSERT INTO "jobs" VALUES('18f3f940471663ad','{"job_id": "18f3f940471663ad", "model": "double", "created_time": "2026-12-26T20:20:21.457+00:00", "model_version": null, "output": "<folder>/out", "workers": 1, "attempts": 2, "timeout": null, "payload": null, "config": {}, "sqs_url": null, "sqs_dead_letter_queue": null}','{"kind": "delimited_files", "batch_size": 1, "paths": ["<folder>/in"], "includes": [], "excludes": []}','status_running',NULL,'2026-12-26T20:20:21.460+00:00',NULL,5,5,5,0,2,1,2,1.09409600008802954107e-03);
CREATE TABLE queue (job TEXT, number INTEGER, is_taken INTEGER, items TEXT, PRIMARY KEY (job, number));
INSERT INTO "queue" VALUES('18f3f940471663ad',4,1,'[4]');
INSERT INTO "queue" VALUES('18f3f940471663ad',5,0,'[5]');
COMMIT;
