"""Load `metathinker serve` with concurrent clients: are replies crossed or lost, and does memory grow?

    python -m benchmarks.serve_load [--clients 100] [--requests 2000]

The model is a mock on loopback that answers with the ticket number in the question.
"""

import argparse
import asyncio
import json
import re
import sys
import time
from collections import Counter

import httpx
import psutil

from tests.integrations.support import EGGS, server_process
from tests.mock_provider import MockProvider, Request, Say

CHAT = "v1/chat/completions"
ROUTES = ("invoke", "stream", "batch", "stream_events", "chat", "chat_stream")
ROUNDS = 5


def echo_ticket(request: Request) -> Say:
    ticket = int(re.findall(r"Ticket (\d+)", request.text)[-1])
    return Say(f"Answer: {ticket}", delay=ticket % 7 / 50)  # so that replies come out of order


async def ask(client: httpx.AsyncClient, ticket: int) -> str:
    route, question = ROUTES[ticket % len(ROUTES)], f"Ticket {ticket}. {EGGS}"
    query = {"question": question, "options": {"style": "aot" if ticket % 5 == 0 else "sot"}}
    body = {"inputs": [query]} if route == "batch" else {"input": query}
    if route.startswith("chat"):
        messages = [{"role": "user", "content": question}]
        route, body = CHAT, {"model": "metathinker", "messages": messages, "stream": route == "chat_stream"}
    try:
        response = await client.post(route, json=body)
    except httpx.HTTPError:
        return "lost"
    if set(re.findall(r"(?:Ticket|Answer:) (\d+)", response.text)) - {str(ticket)}:
        return "crossed"
    return "right" if f'"reasoning":{{"answer":"{ticket}"' in response.text else "lost"


async def load(url: str, tickets: range, clients: int) -> Counter[str]:
    waiting, outcomes = iter(tickets), Counter[str]()

    async def one_client() -> None:
        # Plain HTTP, so there is no need for each client to load certificates.
        async with httpx.AsyncClient(base_url=url, timeout=600, verify=False) as client:
            for ticket in waiting:
                outcomes[await ask(client, ticket)] += 1

    await asyncio.gather(*(one_client() for _ in range(clients)))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--requests", type=int, default=2000)
    settings = parser.parse_args()
    size, total = settings.requests // ROUNDS, Counter[str]()
    with MockProvider(echo_ticket) as provider:
        env = provider.env | {"METATHINKER_API_KEY": ""}
        with server_process("metathinker", "serve", "--model", "openai:mock", env=env) as (url, process):
            server = psutil.Process(process.pid)
            print(json.dumps({"requests": 0, "rss_mb": round(server.memory_info().rss / 1e6)}))
            for start in range(0, size * ROUNDS, size):
                cpu, clock = sum(server.cpu_times()[:2]), time.monotonic()
                total += asyncio.run(load(url, range(start, start + size), settings.clients))
                row = {
                    "requests": start + size,
                    "rss_mb": round(server.memory_info().rss / 1e6),
                    "cpu_ms_per_request": round((sum(server.cpu_times()[:2]) - cpu) / size * 1000),
                    "seconds": round(time.monotonic() - clock),
                }
                print(json.dumps(row | total), flush=True)
    sys.exit(total["right"] != size * ROUNDS)


if __name__ == "__main__":
    main()
