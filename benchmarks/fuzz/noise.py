"""Bits of text that trouble parsers."""

from random import Random

NOISE = (
    *"0179 \n\t.,:;!?+-*/^=()[]{}$%`\"'\\#_<>|xAB−×½²√٣৩答\0\ud800",
    *("Answer: ", "Answer:\n", "the answer is ", "Final answer", "#### ", "Question: ", "ans = ", "\n\n"),
    *(
        "<answer>",
        "</answer>",
        "<think>",
        "</think>",
        "```",
        "```sql\n",
        "\n```\n",
        '{"answer": ',
        'Answer("',
    ),
    *("\\boxed{", "\\frac{", "\\frac{1}{0}", "\\text{", "\\sqrt", "\\[", "$$", "**", "//", "\\u12", "->"),
    *(
        "1,250",
        "3,5",
        "1/0",
        "1/00",
        "1e99",
        "0.5",
        "24",
        "9" * 120,
        " million",
        " or ",
        "So ",
        "SELECT ",
        "f(x)",
    ),
    *(
        "\nConfidence: 85",
        " Confidence",
        "<|im_end|>",
        "[/THINK]",
        "\\boxed{1}, ",
        " kg",
        "Yes, ",
        "x = ",
        "万",
    ),
    *(" and ", " because ", "10^", "±", "①", "log(", " [3]", "how many "),
)


def noise(rng: Random, most: int) -> str:
    return "".join(rng.choices(NOISE, k=rng.randint(0, most)))


def garble(rng: Random, text: str) -> str:
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(text))
        text = text[:at] + noise(rng, 2) + text[at + rng.randint(0, 2) :]
    return text
