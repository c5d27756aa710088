"""What the request log costs: CPU for each request, and the time of `status` on a large log.

    python -m benchmarks.request_log [--log URL] [--requests 2700] [--rows 1000000]

The models are scripted and run in this process. `--log` must name an empty PostgreSQL database; the default
is a new SQLite file.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from uuid import uuid4

from sqlalchemy import select

from langgraph_metathinker import RequestLog, flush
from langgraph_metathinker.monitoring import database
from tests.monitoring.app import ask, deploy, serve, write_config

FEATURES = [f"feature-{number}" for number in range(8)]
ROUNDS, DAYS, BATCH = 9, 30, 10_000


def cpu_ms(model, requests: int) -> float:
    """Of every thread, the writer's included."""
    began = time.process_time()
    for ticket in range(requests):
        ask(model, ticket, FEATURES[ticket % len(FEATURES)])
    flush()
    return 1000 * (time.process_time() - began) / requests


def fill(log: RequestLog, count: int) -> None:
    """Copy real rows over a month, with an audit for 2% of them and a score for 5%."""
    with log.connect() as connection:
        audits = {row.feature: row._asdict() for row in connection.execute(select(database.audits))}
        requests = {row.feature: row._asdict() for row in connection.execute(select(database.requests))}
        for audit in audits.values():
            del audit["number"]
        for start in range(0, count, BATCH):
            rows, audited = [], []
            for number in range(start, min(count, start + BATCH)):
                moment, feature = time.time() - DAYS * 86_400 * (1 - number / count), FEATURES[number % 8]
                day, group = datetime.fromtimestamp(moment, UTC).date(), "tuned" if number % 11 else "control"
                own = {"id": str(uuid4()), "time": moment, "day": day, "group": group}
                rows.append(requests[feature] | own | {"conversation": str(number)})
                audited += [audits[feature] | own] * (number % 49 == 0)
            database.insert(connection, database.requests, rows)
            database.insert(connection, database.audits, audited)
            scores = [{"id": row["id"], "time": row["time"], "score": 1} for row in rows[::21]]
            database.insert(connection, database.scores, scores)
            connection.commit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log")
    parser.add_argument("--requests", type=int, default=2700)
    parser.add_argument("--rows", type=int, default=1_000_000)
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = settings.log or f"{folder}/requests.db"
        config = write_config(Path(folder, "metathinker.toml"), **{name: {} for name in FEATURES})
        logs = {"no log": None, "log": log, "log with text": RequestLog(log, text=True)}
        models = {name: deploy(config, each, audit=each and 0) for name, each in logs.items()}
        rounds = [
            [cpu_ms(model, settings.requests // ROUNDS) for model in models.values()] for _ in range(ROUNDS)
        ]
        for place, name in enumerate(models):
            added = sorted(round(times[place] - times[0], 2) for times in rounds)
            whole = round(median(times[place] for times in rounds), 2)
            print(json.dumps({"model": name, "cpu_ms_per_request": whole, "added": added}), flush=True)

        for feature in FEATURES:
            serve(deploy(config, log, audit=1), [1], feature)
        del models
        fill(RequestLog(log), settings.rows)
        began = time.monotonic()
        command = [sys.executable, "-m", "langgraph_metathinker", "status", "--log", log, "--json"]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        seconds = {"status_seconds": round(time.monotonic() - began, 1), "status_cpu_seconds": round(cpu, 1)}
        print(json.dumps({"rows": found["requests"], **seconds}))


if __name__ == "__main__":
    main()
