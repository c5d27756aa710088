"""Write a function and repair it until its unit tests pass: `python -m graphs.code_repair`.

THIS EXAMPLE RUNS THE MODEL'S CODE, in a subprocess that has your rights. That is no sandbox: for requests
that you do not trust, make `run_tests` use a container. The package itself never runs a model's text.
"""

import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

from langgraph_metathinker import Problem, Verdict, create_metathinker
from langgraph_metathinker.models import default_model_name

FUNCTION = "merge"
REQUEST = (
    "Write a Python function merge(intervals) that merges overlapping [start, end] lists, sorted by start."
)
TESTS = """\
import unittest

from solution import merge


class MergeTest(unittest.TestCase):
    def test_overlapping(self):
        self.assertEqual(merge([[1, 3], [2, 6], [8, 9]]), [[1, 6], [8, 9]])

    def test_unsorted_and_nested(self):
        self.assertEqual(merge([[4, 5], [1, 9]]), [[1, 9]])

    def test_empty(self):
        self.assertEqual(merge([]), [])
"""

TEST_SECONDS = 10
BLOCK = re.compile(r"^ *```[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def run_tests(code: str) -> str | None:
    """Run the model's code against TESTS. Returns what went wrong, or None if they all passed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "solution.py").write_text(code, encoding="utf-8")
        Path(folder, "test_solution.py").write_text(TESTS, encoding="utf-8")
        try:
            run = subprocess.run(
                [sys.executable, "-m", "unittest", "test_solution"],
                cwd=folder,
                env={},  # keeps API keys out of the code's environment
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=TEST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"The tests did not finish in {TEST_SECONDS} seconds."
    # Code that calls exit() also ends with status 0, so look for unittest's own last line.
    passed = run.returncode == 0 and run.stderr.rstrip().endswith("\nOK")
    return None if passed else run.stderr[-1000:] or "The code exited before the tests ran."


def passes_tests(problem: Problem, answer: str, *, reply: str) -> Verdict:
    # `answer` is the last code block, which is often only a usage example. `reply` has all the blocks.
    definitions = [block for block in BLOCK.findall(reply) if f"def {FUNCTION}(" in block]
    if not definitions:
        return Verdict(False, f"no fenced block defines {FUNCTION}")
    failure = run_tests(textwrap.dedent(definitions[-1]))
    return Verdict(False, f"{definitions[-1]}\nfails its tests:\n{failure}") if failure else Verdict(True)


def create_coder(model: Any) -> Any:
    system_prompt = "Put the whole function, with its imports, in one fenced block."
    # Only a styled turn may add to the request, and so tell the model which test failed.
    return create_metathinker(model, selector="auto", checkers=[passes_tests], system_prompt=system_prompt)


if __name__ == "__main__":
    result = create_coder(default_model_name()).invoke({"question": REQUEST, "options": {"kind": "open"}})
    for attempt in result["reasoning"]["attempts"]:
        print(f"{attempt['style']}: {attempt['outcome']}")
    print(result["messages"][-1].text, result["reasoning"]["status"], sep="\n")
