"""What `tune` promised on the help desk's log, beside what its policies then did on the new tickets.

    python -m benchmarks.live.helpdesk

It runs on the recorded replies. Losses and costs on the new tickets are counted here, from what the app
returns and what the server sends, so they do not rest on the package's own grading or prices.
"""

import json
import subprocess
import sys
import tempfile
import threading
import tomllib
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from langchain_openai import ChatOpenAI
from openai import LengthFinishReasonError

from benchmarks.recorded import accuracy, gain, print_heading, print_row
from examples.helpdesk import app
from examples.helpdesk.replay import PORT, REPLIES, Replay
from langgraph_metathinker import ChatMetaThinker
from langgraph_metathinker.tuning.statistics import best_mix

LOG = REPLIES.with_name("log.jsonl")
MODELS = REPLIES.with_name("models.toml").read_text(encoding="utf-8")
PRICES = {
    each["model"].removeprefix("openai:"): each["price"] for each in tomllib.loads(MODELS)["candidates"]
}
BASELINE = "SmolLM3-3B"
TARGETS = (1, 5, 10)


class Outcome(NamedTuple):
    result: object
    cost: float


class MeteredReplay(Replay):
    """Keeps the bill, as a provider would."""

    def __init__(self):
        super().__init__(port=0)
        self.charges, self.unrecorded = [], []

    def reply_to(self, body):
        if reply := super().reply_to(body):
            (read, written), price = reply["tokens"], PRICES[reply["model"]]
            self.charges.append((read * price["input"] + written * price["output"]) / 1e6)
        else:
            self.unrecorded.append(body)
        return reply


@contextmanager
def serving(folder):
    """The replies on a free port, and a models.toml in the folder that points to it."""
    with MeteredReplay() as server:
        models = MODELS.replace(f":{PORT}/", f":{server.server_port}/")
        (folder / "models.toml").write_text(models, encoding="utf-8")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def tune(folder, target):
    command = [Path(sys.executable).with_name("metathinker"), "tune", LOG, "--config", "models.toml"]
    options = ["--max-loss", str(target), "--yes", "--json"]
    done = subprocess.run([*command, *options], cwd=folder, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def answer(model, tickets, server):
    outcomes = []
    for ticket in tickets:
        server.charges.clear()
        try:
            result = app.FEATURES[ticket["feature"]](model, ticket)
        except (LengthFinishReasonError, ValueError) as error:  # cut off, or not the schema
            result = error
        outcomes.append(Outcome(result, sum(server.charges)))
    return outcomes


def misses(outcomes, baseline):
    return [ours.result != theirs.result for ours, theirs in zip(outcomes, baseline, strict=True)]


def cost(outcomes):
    return fmean(each.cost for each in outcomes)


def followed(outcomes, alone):
    """The loss, the saving, and the loss of the best random mix of single models at that cost."""
    baseline = alone[BASELINE]
    arms = {name: (cost(each), 1 - fmean(misses(each, baseline))) for name, each in alone.items()}
    mix = sum(share * (1 - arms[name][1]) for name, share in best_mix(arms, cost(outcomes)).items())
    return (
        accuracy(misses(outcomes, baseline)),
        f"{1 - cost(outcomes) / cost(baseline):.0%}",
        f"{100 * mix:.1f}",
    )


def labelled_right(outcomes, tickets):
    return [each.result == ticket["label"] for each, ticket in zip(outcomes, tickets, strict=True)]


def main(folder, server):
    url = f"http://127.0.0.1:{server.server_port}/v1"
    models = {name: ChatOpenAI(model=name, base_url=url, api_key="none") for name in PRICES}
    tickets = {
        name: [each for each in app.read_tickets() if each["feature"] == name] for name in app.FEATURES
    }
    alone = {
        feature: {name: answer(model, new, server) for name, model in models.items()}
        for feature, new in tickets.items()
    }
    labels = labelled_right(alone["triage"][BASELINE], tickets["triage"])
    notes = [f"The baseline gives triage's label on {accuracy(labels)}."]

    columns = "Promised loss (bound)", "Promised saving", "Loss", "Saving", "The mix's loss"
    print_heading("The help desk", "Target", "Feature", "Verdict", *columns)
    for target in TARGETS:
        tuned = tune(folder, target)
        notes.append(f"At {target}, tune has spent ${tuned['spent']['cost']:.4f} in all.")
        model = ChatMetaThinker(config_file=folder / "tuned" / "metathinker.toml", rollout=1)
        for promise in tuned["features"]:
            name = promise["name"]
            if promise["verdict"] == "keep":
                notes.append(f"At {target}, {name} keeps the baseline.")
                continue
            outcomes = answer(model, tickets[name], server)
            loss = f"{promise['loss']:.1f} ({promise['loss_bound']:.1f})"
            saving = f"{1 - promise['cost'] / promise['baseline_cost']:.0%}"
            print_row(target, name, promise["verdict"], loss, saving, *followed(outcomes, alone[name]))
            if name == "triage":
                change = gain(labelled_right(outcomes, tickets[name]), labels)
                notes.append(f"At {target}, triage's accuracy against the labels changes by {change}.")
    print("", *notes, sep="\n")
    if server.unrecorded:
        raise SystemExit(
            f"{len(server.unrecorded)} requests had no recorded reply, so these figures are off."
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as server:
        main(Path(folder), server)
