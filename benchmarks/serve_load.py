"""Load `metathinker serve` with concurrent clients: is anything crossed, lost or counted twice?

    python -m benchmarks.serve_load [--clients 100] [--requests 2000] [--processes 1] [--log URL]

The models are a mock on loopback that answers with the ticket number in the question. The log and audits are
on, and afterwards the log is checked against what the clients got and what the mock billed. `--log` must name
an empty PostgreSQL database; the default is a new SQLite file.
"""

import argparse
import asyncio
import json
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from uuid import UUID

import httpx
import psutil
import tomli_w
from sqlalchemy import select

from langgraph_metathinker import RequestLog
from langgraph_metathinker.monitoring import database
from langgraph_metathinker.monitoring.overview import read_status
from tests.integrations.support import EGGS, server_process
from tests.mock_provider import MockProvider, Request, Say

ROUTES = (
    "invoke",
    "stream",
    "batch",
    "stream_events",
    "chat",
    "chat_stream",
    "app",
    "app_stream",
    "responses",
)
PRICES = {"small": {"input": 1, "output": 4}, "big": {"input": 10, "output": 40}}
CONFIG = {
    "version": 1,
    "audit": 0.2,
    "candidates": [{"model": f"openai:{name}", "price": price} for name, price in PRICES.items()],
    "features": {"tickets": {"verdict": "deploy", "rollout": 0.8, "candidates": ["openai:small"]}},
}
ROUNDS = 5
_ID = re.compile(r'"id":\s?"([0-9a-f]{8}-?(?:[0-9a-f]{4}-?){3}[0-9a-f]{12})",\s?"feature"')


def echo_ticket(request: Request) -> Say:
    ticket = int(re.findall(r"Ticket (\d+)", request.text)[-1])
    # Replies come out of order, and their length tells the log's rows apart.
    return Say(f"Answer: {ticket}", delay=ticket % 7 / 50, hidden_tokens=ticket % 100)


def call_for(ticket: int) -> tuple[str, dict]:
    route, question = ROUTES[ticket % len(ROUTES)], f"Ticket {ticket}. {EGGS}"
    messages = [{"role": "user", "content": question}]
    app = {"model": "big", "metadata": {"feature": "tickets"}}
    if route == "responses":
        return "v1/responses", app | {"input": messages}
    if route.startswith(("chat", "app")):
        body = app if route.startswith("app") else {"model": "metathinker"}
        return "v1/chat/completions", body | {"messages": messages, "stream": route.endswith("_stream")}
    query = {"question": question, "options": {"style": "aot" if ticket % 5 == 0 else "sot"}}
    return route, {"inputs": [query]} if route == "batch" else {"input": query}


async def ask(client: httpx.AsyncClient, urls: list[str], ticket: int, tickets: dict[str, int]) -> str:
    """Feedback goes to the next process, which has never seen the request."""
    route, body = call_for(ticket)
    try:
        response = await client.post(f"{urls[ticket % len(urls)]}/{route}", json=body)
        if set(re.findall(r"(?:Ticket|Answer:) (\d+)", response.text)) - {str(ticket)}:
            return "crossed"
        if not (f'"answer":"{ticket}"' in response.text and (id := _ID.search(response.text))):
            return "lost"
        tickets[str(UUID(id[1]))] = ticket
        if ticket % 10 == 0:
            other = urls[(ticket + 1) % len(urls)]
            (await client.post(f"{other}/v1/feedback", json={"id": id[1], "score": 1})).raise_for_status()
    except httpx.HTTPError:
        return "lost"
    return "right"


async def load(urls: list[str], numbers: range, clients: int, tickets: dict[str, int]) -> Counter[str]:
    waiting, outcomes = iter(numbers), Counter[str]()

    async def one_client() -> None:
        # Plain HTTP, so there is no need for each client to load certificates.
        async with httpx.AsyncClient(timeout=600, verify=False) as client:
            for ticket in waiting:
                outcomes[await ask(client, urls, ticket, tickets)] += 1

    await asyncio.gather(*(one_client() for _ in range(clients)))
    return outcomes


def check_log(log: RequestLog, tickets: dict[str, int], calls: list[Request]) -> bool:
    with log.connect() as connection:
        rows = connection.execute(select(database.requests)).all()
        audits = connection.execute(select(database.audits)).all()
        scored = set(connection.scalars(select(database.scores.c.id)))
    status = read_status(log)
    prices = ((call, PRICES[call.body["model"]]) for call in calls)
    bill = sum(
        call.input_tokens * price["input"] + call.output_tokens * price["output"] for call, price in prices
    )
    plain = [row for row in rows if row.feature == "tickets" and row.id in tickets]
    faults = {
        "rows_lost": len(tickets.keys() - {row.id for row in rows}),
        "rows_extra": len(rows) - len(tickets.keys() & {row.id for row in rows}),
        "rows_crossed": sum(row.reasoning_tokens != tickets[row.id] % 100 for row in plain),
        "audits_crossed": sum(audit.loss != 0 or audit.id not in tickets for audit in audits),
        "scores_wrong": len(scored ^ {id for id, ticket in tickets.items() if ticket % 10 == 0}),
        "dropped": sum(status.dropped.values()),
        "dollars_off_the_bill": round((status.cost or 0) - bill / 1e6, 9),
    }
    print(
        json.dumps(
            {"rows": len(rows), "audits": len(audits), "scores": len(scored), "cost": status.cost} | faults
        )
    )
    return not any(faults.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--log")
    settings = parser.parse_args()
    size, total, tickets = settings.requests // ROUNDS, Counter[str](), {}
    with tempfile.TemporaryDirectory() as folder, MockProvider(echo_ticket) as provider:
        config, log = Path(folder, "metathinker.toml"), settings.log or f"{folder}/requests.db"
        config.write_text(tomli_w.dumps(CONFIG))
        command = "metathinker", "serve", "--config", str(config), "--log", log
        with ExitStack() as running:
            env = provider.env | {"METATHINKER_API_KEY": ""}
            started = [
                running.enter_context(server_process(*command, env=env)) for _ in range(settings.processes)
            ]
            urls, servers = [url for url, _ in started], [psutil.Process(each.pid) for _, each in started]

            def cpu() -> float:
                return sum(sum(server.cpu_times()[:2]) for server in servers)

            def memory() -> list[int]:
                return [round(server.memory_info().rss / 1e6) for server in servers]

            print(json.dumps({"requests": 0, "rss_mb": memory()}))
            for start in range(0, size * ROUNDS, size):
                spent, clock = cpu(), time.monotonic()
                total += asyncio.run(load(urls, range(start, start + size), settings.clients, tickets))
                row = {
                    "requests": start + size,
                    "rss_mb": memory(),
                    "cpu_ms_per_request": round((cpu() - spent) / size * 1000),
                    "seconds": round(time.monotonic() - clock),
                }
                print(json.dumps(row | total), flush=True)
        # The servers got SIGTERM straight after the last reply, so this checks their last flush too.
        is_whole = check_log(RequestLog(log), tickets, provider.requests)
    sys.exit(total["right"] != size * ROUNDS or not is_whole)


if __name__ == "__main__":
    main()
