"""An agent that answers questions about a shop's orders with SQL, and the check of its answer.

    python examples/sql_agent/scripted_models.py &
    metathinker tune examples/sql_agent/tasks.jsonl --agent examples/sql_agent/shop_agent.py:run \\
        --config examples/sql_agent/models.toml --max-loss 5

With a key, give --model in place of --config.
"""

import re
import sqlite3
from contextlib import closing

from langchain.agents import create_agent
from langchain_core.tools import tool

CITIES = ["Oslo", "Lima", "Pune", "Cork", "Kobe"]
PRODUCTS = ["lamps", "desks", "chairs", "rugs"]
PROMPT = (
    "Answer from the table orders(city, product, month, quantity), where month runs from 1 to 12. "
    "End with the number alone."
)


def orders():
    return [
        (CITIES[number % 5], PRODUCTS[number % 4], 1 + number // 20 % 12, 1 + number * 7 % 9)
        for number in range(480)
    ]


@tool
def query(sql: str) -> str:
    """Run one SQLite query on the shop's orders."""
    # Each query gets a copy of its own, so no model can harm another's data.
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE orders (city, product, month, quantity)")
        database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", orders())
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        try:
            return str(database.execute(sql).fetchmany(20))
        except sqlite3.Error as error:
            return f"Error: {error}"


def run(model, row):
    """What `tune --agent` calls: run the whole agent with this model, and say whether it was right."""
    agent = create_agent(model, tools=[query], system_prompt=PROMPT)
    result = agent.invoke({"messages": [("user", row["question"])]}, {"recursion_limit": 12})
    return re.findall(r"\d+", result["messages"][-1].text)[-1:] == [str(row["expected"])]
