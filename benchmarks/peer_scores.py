"""Score prompts with the peers' local scorers. `benchmarks.peers` runs this, in any Python that has them.

It reads a JSON list of prompts, and writes each scorer's list of scores. A higher one is a harder prompt.
"""

import asyncio
import json
import os
import sys
from contextlib import redirect_stdout
from importlib.metadata import version


def refuse_the_network(event: str, _: tuple) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("This benchmark runs offline.")


def scores(prompts: list[str]) -> dict[str, list[float]]:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    sys.addaudithook(refuse_the_network)
    import litellm
    from cascadeflow.quality.complexity import ComplexityDetector, QueryComplexity
    from litellm.router_strategy.complexity_router.complexity_router import ComplexityRouter

    litellm.telemetry = False
    rules, trained = (
        ComplexityRouter("peer", None, {"classifier_type": kind}, "model", derive_savings_baseline=False)
        for kind in ("heuristic", "heuristic_v2")
    )

    async def doubts() -> list[float]:
        outcomes = [await trained.aclassify(prompt) for prompt in prompts]
        return [1 - each.heuristic_v2_forecast["probabilities"]["SIMPLE"] for each in outcomes]

    detector, levels = ComplexityDetector(), list(QueryComplexity)
    return {
        f"LiteLLM {version('litellm')}, heuristic": [rules.classify(prompt)[1] for prompt in prompts],
        f"LiteLLM {version('litellm')}, heuristic_v2": asyncio.run(doubts()),
        f"cascadeflow {version('cascadeflow')}": [levels.index(detector.detect(each)[0]) for each in prompts],
    }


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        found = scores(json.load(sys.stdin))
    json.dump(found, sys.stdout)
