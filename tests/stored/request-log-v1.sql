BEGIN TRANSACTION;
CREATE TABLE metathinker_audits (
	number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	day DATE NOT NULL,
	feature TEXT NOT NULL,
	config TEXT NOT NULL,
	"group" TEXT NOT NULL,
	loss INTEGER,
	error TEXT,
	cost DOUBLE,
	tuned_cost DOUBLE,
	baseline_cost DOUBLE,
	estimated_cost DOUBLE,
	reference TEXT,
	UNIQUE (id)
);
INSERT INTO "metathinker_audits" VALUES(1,'24ea6c45-129b-40db-bbc0-d65e4c010ed9',1.79858292245275235175e+09,'2026-12-29','triage','f326af43351ea57a','tuned',1,NULL,0.0028,0.00014,0.0014,0.0014,'{"reply": {"role": "assistant", "content": "billing"}, "model": "big", "usage": {"calls": 1, "input_tokens": 100, "output_tokens": 10, "reasoning_tokens": 0, "cached_tokens": 0, "cost": 0.0014, "seconds": 0.010154, "estimated": false}}');
INSERT INTO "metathinker_audits" VALUES(2,'5a3513b2-6046-4034-92f6-05ea573569c0',1.79858292259246301653e+09,'2026-12-29','triage','f326af43351ea57a','tuned',1,NULL,0.0028,0.00014,0.0014,0.0014,'{"reply": {"role": "assistant", "content": "shipping"}, "model": "big", "usage": {"calls": 1, "input_tokens": 100, "output_tokens": 10, "reasoning_tokens": 0, "cached_tokens": 0, "cost": 0.0014, "seconds": 0.001113, "estimated": false}}');
INSERT INTO "metathinker_audits" VALUES(3,'46d425cd-6e02-4a65-bf03-761797213205',1.79858292266073441505e+09,'2026-12-29','triage','f326af43351ea57a','tuned',1,NULL,0.0028,0.00014,0.0014,0.0014,'{"reply": {"role": "assistant", "content": "returns"}, "model": "big", "usage": {"calls": 1, "input_tokens": 100, "output_tokens": 10, "reasoning_tokens": 0, "cached_tokens": 0, "cost": 0.0014, "seconds": 0.001007, "estimated": false}}');
INSERT INTO "metathinker_audits" VALUES(4,'18bb9c41-a10a-4df0-8cc6-46ff23696240',1.79858292272837471965e+09,'2026-12-29','triage','f326af43351ea57a','tuned',1,NULL,0.0028,0.00014,0.0014,0.0014,'{"reply": {"role": "assistant", "content": "billing"}, "model": "big", "usage": {"calls": 1, "input_tokens": 100, "output_tokens": 10, "reasoning_tokens": 0, "cached_tokens": 0, "cost": 0.0014, "seconds": 0.001042, "estimated": false}}');
INSERT INTO "metathinker_audits" VALUES(5,'6f190514-edb4-498d-84e9-a98d94ffad78',1.79858292278133201596e+09,'2026-12-29','triage','f326af43351ea57a','tuned',1,NULL,0.0028,0.00014,0.0014,0.0014,'{"reply": {"role": "assistant", "content": "shipping"}, "model": "big", "usage": {"calls": 1, "input_tokens": 100, "output_tokens": 10, "reasoning_tokens": 0, "cached_tokens": 0, "cost": 0.0014, "seconds": 0.001083, "estimated": false}}');
INSERT INTO "metathinker_audits" VALUES(6,'1f2bc7c1-4214-462e-a5cc-63390bc2164a',1.79858292285352158552e+09,'2026-12-29','triage','f326af43351ea57a','tuned',1,NULL,0.0028,0.00014,0.0014,0.0014,'{"reply": {"role": "assistant", "content": "returns"}, "model": "big", "usage": {"calls": 1, "input_tokens": 100, "output_tokens": 10, "reasoning_tokens": 0, "cached_tokens": 0, "cost": 0.0014, "seconds": 0.000899, "estimated": false}}');
CREATE TABLE metathinker_events (
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	kind TEXT NOT NULL,
	feature TEXT,
	config TEXT,
	details JSON,
	PRIMARY KEY (id)
);
INSERT INTO "metathinker_events" VALUES('f326af43351ea57a/deployed/0',1.79858292206700491906e+09,'deployed','triage','f326af43351ea57a','{"is_kept": false, "max_loss": 1, "allowance": 0, "tuned_rows": 0}');
INSERT INTO "metathinker_events" VALUES('f326af43351ea57a/reverted/0',1.79858292291412687298e+09,'reverted','triage','f326af43351ea57a','{"cause": "audits", "audits": 6, "latest": 6, "lost": 6}');
CREATE TABLE metathinker_feedback (
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	score DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "metathinker_feedback" VALUES('24ea6c45-129b-40db-bbc0-d65e4c010ed9',1.79858292245668625834e+09,0.5);
CREATE TABLE metathinker_requests (
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	day DATE NOT NULL,
	feature TEXT NOT NULL,
	config TEXT,
	rollout DOUBLE,
	"group" TEXT,
	conversation TEXT,
	is_tool_loop BOOLEAN,
	candidate TEXT,
	candidates JSON,
	outcome TEXT,
	error TEXT,
	has_fault BOOLEAN,
	seconds DOUBLE,
	input_tokens BIGINT,
	cached_tokens BIGINT,
	output_tokens BIGINT,
	reasoning_tokens BIGINT,
	cost DOUBLE,
	baseline_cost DOUBLE,
	PRIMARY KEY (id)
);
INSERT INTO "metathinker_requests" VALUES('24ea6c45-129b-40db-bbc0-d65e4c010ed9',1.79858292245275235175e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'tuned','9bd95afd5635879c',0,'small','["small"]','unchecked',NULL,0,0.2853,100,0,10,0,0.00014,0.0014);
INSERT INTO "metathinker_requests" VALUES('5a3513b2-6046-4034-92f6-05ea573569c0',1.79858292259246301653e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'tuned','ce67439061b9b0fb',0,'small','["small"]','unchecked',NULL,0,0.009171,100,0,10,0,0.00014,0.0014);
INSERT INTO "metathinker_requests" VALUES('46d425cd-6e02-4a65-bf03-761797213205',1.79858292266073441505e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'tuned','10f4fce826749450',0,'small','["small"]','unchecked',NULL,0,0.007005,100,0,10,0,0.00014,0.0014);
INSERT INTO "metathinker_requests" VALUES('18bb9c41-a10a-4df0-8cc6-46ff23696240',1.79858292272837471965e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'tuned','4f955bdadd2ebde7',0,'small','["small"]','unchecked',NULL,0,0.014868,100,0,10,0,0.00014,0.0014);
INSERT INTO "metathinker_requests" VALUES('6f190514-edb4-498d-84e9-a98d94ffad78',1.79858292278133201596e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'tuned','41ce16668339df1f',0,'small','["small"]','unchecked',NULL,0,0.006147,100,0,10,0,0.00014,0.0014);
INSERT INTO "metathinker_requests" VALUES('1f2bc7c1-4214-462e-a5cc-63390bc2164a',1.79858292285352158552e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'tuned','b7d6ccef1344647c',0,'small','["small"]','unchecked',NULL,0,0.003727,100,0,10,0,0.00014,0.0014);
INSERT INTO "metathinker_requests" VALUES('d21e9222-b449-4918-a79d-a8676e73c042',1.79858292297030377391e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'control','b2e2e0a37fcded08',0,'big','["big"]','unchecked',NULL,0,0.000995,100,0,10,0,0.0014,0.0014);
INSERT INTO "metathinker_requests" VALUES('afe96d27-9335-4922-9418-19f45bb6a76f',1.79858292302230358128e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'control','5ce520078626ac8c',0,'big','["big"]','unchecked',NULL,0,0.001022,100,0,10,0,0.0014,0.0014);
INSERT INTO "metathinker_requests" VALUES('b3a50224-4044-4f48-9679-ac1654dc1c8c',1.79858292306612944609e+09,'2026-12-29','triage','f326af43351ea57a',1.0,'control','fc3454de9d6f5207',0,'big','["big"]','unchecked',NULL,0,0.000899,100,0,10,0,0.0014,0.0014);
CREATE TABLE metathinker_texts (
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	feature TEXT,
	request TEXT,
	reply TEXT,
	is_baseline BOOLEAN,
	PRIMARY KEY (id)
);
INSERT INTO "metathinker_texts" VALUES('24ea6c45-129b-40db-bbc0-d65e4c010ed9',1.79858292245275235175e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 0: my secret parcel"}]}','{"role": "assistant", "content": "other"}',0);
INSERT INTO "metathinker_texts" VALUES('5a3513b2-6046-4034-92f6-05ea573569c0',1.79858292259246301653e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 1: my secret parcel"}]}','{"role": "assistant", "content": "other"}',0);
INSERT INTO "metathinker_texts" VALUES('46d425cd-6e02-4a65-bf03-761797213205',1.79858292266073441505e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 2: my secret parcel"}]}','{"role": "assistant", "content": "other"}',0);
INSERT INTO "metathinker_texts" VALUES('18bb9c41-a10a-4df0-8cc6-46ff23696240',1.79858292272837471965e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 3: my secret parcel"}]}','{"role": "assistant", "content": "other"}',0);
INSERT INTO "metathinker_texts" VALUES('6f190514-edb4-498d-84e9-a98d94ffad78',1.79858292278133201596e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 4: my secret parcel"}]}','{"role": "assistant", "content": "other"}',0);
INSERT INTO "metathinker_texts" VALUES('1f2bc7c1-4214-462e-a5cc-63390bc2164a',1.79858292285352158552e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 5: my secret parcel"}]}','{"role": "assistant", "content": "other"}',0);
INSERT INTO "metathinker_texts" VALUES('d21e9222-b449-4918-a79d-a8676e73c042',1.79858292297030377391e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 6: my secret parcel"}]}','{"role": "assistant", "content": "billing"}',1);
INSERT INTO "metathinker_texts" VALUES('afe96d27-9335-4922-9418-19f45bb6a76f',1.79858292302230358128e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 7: my secret parcel"}]}','{"role": "assistant", "content": "shipping"}',1);
INSERT INTO "metathinker_texts" VALUES('b3a50224-4044-4f48-9679-ac1654dc1c8c',1.79858292306612944609e+09,'triage','{"messages": [{"role": "system", "content": "Do triage work."}, {"role": "user", "content": "Ticket 8: my secret parcel"}]}','{"role": "assistant", "content": "returns"}',1);
CREATE TABLE metathinker_version (
	version INTEGER NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "metathinker_version" VALUES(1);
CREATE INDEX metathinker_requests_by_feature ON metathinker_requests (feature, time);
CREATE INDEX metathinker_requests_by_day ON metathinker_requests (day, feature, config, "group", candidate, time, cost, baseline_cost, has_fault, is_tool_loop);
CREATE INDEX metathinker_texts_by_time ON metathinker_texts (time);
CREATE INDEX ix_metathinker_feedback_time ON metathinker_feedback (time);
CREATE INDEX ix_metathinker_events_kind ON metathinker_events (kind);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('metathinker_audits',6);
COMMIT;
