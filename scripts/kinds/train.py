"""Fit the kind classifier and write its weights: `python -m scripts.kinds.train [DATA_FOLDER]`."""

import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.feature_extraction import DictVectorizer  # type: ignore[import-untyped]
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from langgraph_metathinker.selection.kinds import (
    LABELS,
    VERSION,
    WEIGHTS_FILE,
    Classifier,
    features,
    tokenize,
)
from scripts.kinds.corpus import (
    DATA,
    MODEL_LABELLED,
    Example,
    read_wrappers,
    training_examples,
    with_variants,
)

# A model-labelled example stands for a whole family of requests; a public row has thousands of siblings.
SOURCE_WEIGHTS = {MODEL_LABELLED: 8.0, "retopicked": 2.0, "commonsenseqa-train": 0.5}
MIN_WORD_WEIGHT = 9
MIN_FEATURE_WEIGHT = 4
MAX_FEATURES = 8_000
INVERSE_PENALTY = 3.0

Row = dict[str, float]


def train(examples: Sequence[Example]) -> Classifier:
    # Before the variants, which would repeat a word seen once until it looked frequent.
    worded = [*examples, *read_wrappers() * 2]
    vocabulary = _frequent([tokenize(row.question) for row in worded], _importance(worded), MIN_WORD_WEIGHT)
    examples = with_variants(examples)
    importance = _importance(examples)
    labels = [LABELS.index(example.label) for example in examples]
    rows = [features(example.question, example.choices, vocabulary) for example in examples]

    # Fit once to learn which features matter, then again on those that fit in the file.
    candidates = _frequent([list(row) for row in rows], importance, MIN_FEATURE_WEIGHT)
    draft = _fit(rows, labels, importance, candidates)
    ranked = sorted(draft, key=lambda name: (name not in vocabulary, min(draft[name]) - max(draft[name])))
    return Classifier(_fit(rows, labels, importance, set(ranked[:MAX_FEATURES])))


def _importance(examples: Sequence[Example]) -> list[float]:
    return [SOURCE_WEIGHTS.get(example.source, 1.0) for example in examples]


def _frequent(rows: Sequence[Sequence[str]], importance: Sequence[float], minimum: int) -> set[str]:
    totals: defaultdict[str, float] = defaultdict(float)
    for row, weight in zip(rows, importance, strict=True):
        for name in set(row):
            totals[name] += weight
    return {name for name, total in totals.items() if total >= minimum}


def _fit(
    rows: Sequence[Row], labels: Sequence[int], importance: Sequence[float], names: set[str]
) -> dict[str, list[int]]:
    vectorizer = DictVectorizer().fit([dict.fromkeys(names, 1)])
    # With no intercept, a text with no known feature favours no kind.
    model = LogisticRegression(C=INVERSE_PENALTY, fit_intercept=False, solver="newton-cg", tol=1e-5)
    with threadpool_limits(1):  # Threads would change the order of sums, and so the rounding.
        model.fit(vectorizer.transform(rows), labels, sample_weight=importance)
    tenths = np.rint(10 * model.coef_.T).astype(int).tolist()
    return dict(zip(vectorizer.feature_names_, tenths, strict=True))


def serialize(classifier: Classifier) -> str:
    stored = {"version": VERSION, "labels": LABELS, "weights": classifier.weights}
    return json.dumps(stored, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    data = Path(sys.argv[1]) if len(sys.argv) > 1 else DATA
    WEIGHTS_FILE.write_text(serialize(train(training_examples(data))), encoding="utf-8")
    print(f"Wrote {WEIGHTS_FILE.name}: {WEIGHTS_FILE.stat().st_size // 1000} KB")
