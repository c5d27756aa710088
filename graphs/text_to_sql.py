"""Text to SQL, checked against a read-only SQLite database: `python -m graphs.text_to_sql`."""

import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from langgraph_metathinker import Problem, Verdict, create_metathinker
from langgraph_metathinker.models import default_model_name

SCHEMA = """\
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, total REAL);"""
ROWS = """\
INSERT INTO customers VALUES (1, 'Acme', 'Lyon'), (2, 'Globex', 'Oslo');
INSERT INTO orders VALUES (1, 1, 30), (2, 1, 45), (3, 2, 60);"""

QUERY_SECONDS = 2
MAX_VALUE_BYTES = 10_000_000
# A read-only connection would still allow ATTACH and VACUUM INTO, which create files.
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


def run_query(database: Path, sql: str) -> list[Any]:
    # Checkers run in threads of their own, so each call opens its own connection.
    with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)) as connection:
        deadline = time.monotonic() + QUERY_SECONDS
        connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
        )
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        cursor = connection.execute(sql)
        if cursor.description is None:
            raise sqlite3.ProgrammingError("there is no SELECT statement")
        return cursor.fetchmany(100)


def create_sql_writer(model: Any, database: Path) -> Any:
    def runs(problem: Problem, answer: str) -> Verdict | None:
        try:
            run_query(database, answer)
        except sqlite3.Error as error:
            return Verdict(False, f"SQLite refused it: {error}")
        return None  # a query that runs may still answer the wrong question

    system_prompt = f"Answer with one SQLite query in a fenced block. The schema:\n{SCHEMA}"
    # Only a styled turn may add to the request, and so tell the model why its query failed.
    return create_metathinker(model, selector="auto", checkers=[runs], system_prompt=system_prompt)


def create_database(path: Path) -> Path:
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(SCHEMA + ROWS)
    return path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shop = create_database(Path(folder) / "shop.db")
        request = {"question": "How much has each customer spent?", "options": {"kind": "open"}}
        reasoning = create_sql_writer(default_model_name(), shop).invoke(request)["reasoning"]
        for attempt in reasoning["attempts"]:
            print(
                f"{attempt['style']}: {attempt['outcome']} {attempt.get('reason', '')}\n{attempt['answer']}\n"
            )
        print(run_query(shop, reasoning["answer"]) if reasoning["answer"] else reasoning["status"])
