"""Which answers agree in a vote, and which are graded right against each other."""

from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_metathinker.answers import is_right, read_answer, same_answer
from tests.shared import read_rows

SHARED = read_rows(Path(__file__).parent / "cases" / "answer-pairs.jsonl")


def rows(table):
    """A line holds answers between bars, and stands for every pair of them."""
    return [line.strip().split(" | ") for line in table.strip().splitlines()]


SAME = rows(r"""
    5 g | 5 grams | 5 Grams | 5.0 g | 5\text{ g} | **5 g**
    5g | 5 g
    5kg | 5 kilograms | 5
    $1,250.00 | 1250 dollars | \$1{,}250 | 1 250 USD | 1250 | about $1,250 | １，２５０
    $18 a day | 18 dollars per day | $18/day | 18
    40% | 40 percent | 40\% | 40 %
    60 km/h | 60 kilometres per hour | 60 kph | 60
    60 mph | 60 miles an hour
    9.8 m/s^2 | 9.8 m/s² | 9.8
    25 cm^2 | 25 square centimeters | 25 cm²
    -4 °C | −4°C | -4 degrees Celsius | -4^\circ\text{C} | -4 ℃ | -4
    90° | 90 degrees | 90^\circ | 90^{\circ} | 90
    3 hours | 3 hrs | 3 h
    1 apple | 1 apples
    42 grams of protein | 42 g | 42
    8 years old | 8 years | 8
    84 bottles in total | 84 bottles | 84
    3 kWh | 3
    0.1 M | 0.1
    5 T-shirts | 5
    US$12 | USD 12 | $12 | 12
    Rs. 1,00,000 | 100000 rupees | 100000
    1.234,5 | 1234.5
    10^{-3} | 0.001
    x \le 3 | x <= 3
    \sqrt{2}, -\sqrt{2} | \pm\sqrt{2}
    \frac{1}{2}, -\frac{3}{2} | -1.5, 0.5
    12 Äpfel | 12
    84支 | 84
    5 яблок | 5
    1st | 1 | 1^{st}
    2.5 million | 2,500,000 | 2.5e6 | 2.5 × 10⁶ | 250万 | $2.5M
    2 millones | 2 Millionen | 2000000 | 20 lakh
    3 dozen | 36
    2 hundred thousand | 200000
    5千克 | 5
    6.6 \times 10^{-34} | 6.6e-34
    1½ | 3/2 | 1.5 | 1\frac{1}{2} | 1,5
    2,50 € | €2.50 | 2.5 euros
    ٨٤ | ۸۴ | ৮৪ | ๘๔ | 84 | (84) | 84 ✅
    15 apples (3 bags of 5) | 15 apples | 15
    42, because 6 * 7 is 42 | 42 (since six sevens make it) | 42
    6 * 7 = 42 | 42
    She has 18 eggs. | 18 eggs | 18
    x = 3 | x=3 | 3 | $x = 3$ | x = 3.0
    \theta = \frac{\pi}{3} | θ = π/3 | pi/3
    \frac{3\pi}{2} | 3π/2 | 3*pi/2
    y = 2x + 1 | y=2x+1 | 2x+1 | 2*x + 1
    x² + 1 | x^2+1 | x^{2} + 1
    6ab | 6 a b | 6*a*b
    2\sqrt{3} cm | 2√3 | 2 sqrt(3) cm
    x = 5, y = 4 | y = 4, x = 5 | x=5 and y=4 | x = 5; y = 4
    x = 5, y = 4 | 5, 4 | (5, 4)
    x = 2, x = 3 | x = 3 or x = 2 | 3, 2 | \{2, 3\} | x = 2, 3 | 2 and 3
    \pm 2 | 2, -2 | x = ±2
    1,2,3 | 3, 2, and 1
    1,250 and 3,000 | 3000, 1250
    6 hens, and 4 goats | 4 goats and 6 hens
    9, remainder 2 | 9,remainder 2
    (1,2), (3,4) | (3, 4) and (1, 2)
    (-\infty, 2) \cup (3, \infty) | (-∞,2)∪(3,+∞)
    20% decrease | 20 percent decrease
    $50 loss | 50 dollars loss
    Yes | yes. | TRUE | Yes, because 7 times 13 is 91 | **Yes** | Yes, it is | Sí
    No | false | No, it is 3 times 5. | Nein | 否
    No | No - penguins cannot fly
    The Nile | nile | NILE
    Vitamin C | vitamin c
    JavaScript | javascript
    H₂O | H2O | H_2O | \text{H}_2\text{O}
    3:45 PM | 3:45 p.m. | 3:45pm
    Café | Café
    (b) | B | b
    Vendor A, by $100 | vendor A, by $100.
""")

DIFFERENT = rows(r"""
    5 g | 5 mg | 5 kg | 5 µg | 5 mL | 5 g per day | 5 g/L | $5 | 5% | €5 | 5 cents
    5 mW | 5 MW
    8 Mb | 8 MB
    5 ms | 5 m s
    12 | 12 missing | 12 owed | 12 each | 12元亏损 | 12 (base 3) | 12 grand
    0.333... | 0.333
    x = 2 or y = 3 | x = 2 and y = 3
    5 m | 5 m^2 | 5 m^3 | 5 m/s | 5 m/s^2 | 5 miles | 5 minutes | 5 months | 5 M
    20 °C | 20 °F | 20 K
    $50 profit | $50 loss | $50 | $50 Verlust | $50 Gewinn
    50 | 50 (profit) | 50 (loss)
    $50 a month | $50 a year | $50 each
    20% increase | 20% decrease | 20% | 20 % de baisse | 20 percentage points
    12 short | 12 over | 12 | 12 de menos | 12 too few
    5 degrees below zero | 5 Grad unter Null | 5 degrees
    5 degrees below zero | 5 Grad unter Null | 5
    3 km north | 3 km south | 3 km
    5 am | 5 pm | 5 | 5 March | March 5 | 5 de mayo | 5 мая
    44 BC | 44 AD | 44
    2 hours late | 2 hours early | 2 hours | 2 hours 30 minutes | 2 hours, 15 minutes
    at least 5 | at most 5 | more than 5 | less than 5 | not 5 | 5 or more | 5 | x > 5 | x ≥ 5 | 5+
    It is at least 5 | It is not 5 | It is less than 5 | 5
    5 | 5! | 5 squared | 5 factorial | 5x | 5 i | 5π | 5\theta | 5k | 5 thirds | 5² | 5 and a half
    2 | 2 gh | 2mgh | 2 abc | 2m | 2mg | 2 (x + 1) | 2\frac{\pi}{3} | 2\sqrt{x} | square root of 2
    2² | 22 | 2₂
    1½ | 11/2
    3万 | 3千 | 3亿 | 3 | 3 lakh | 3 crore | 3 dozen | 3万5千
    $4 million | $4 billion | $4k | $4
    3 \times 10^8 | 3 \times 10^{-8} | 3
    3,5 | 35 | 5,3 | 3
    3-5 | 3 to 6 | 3 | -2
    x = 3 | y = 3 | 2x = 3 | x^2 = 3 | X = 3 | x ≠ 3
    f(x) = 2x | g(x) = 2x | f(x) = 2y
    x = 5, y = 4 | x = 4, y = 5 | 5 | 4 | x = 5, y = 4, z = 1
    x = 5, y = 4 | 4, 5
    hens = 6, goats = 4 | hens = 7, goats = 4 | 4 | 6
    Ann: 5, Bob: 7 | Ann: 7, Bob: 5 | 7
    6 hens and 4 goats | 4 hens and 6 goats | 6 | 4
    There are 6 hens and 4 goats | There are 5 hens and 4 goats | 4
    9 R 2 | 9 R 4 | 9 | 9 remainder 3 | 9 (remainder 1) | 9 with 5 left over
    2 or 3 | 2 | 2 (or 4) | 3
    2, 2, 3 | 2, 3, 3 | 2, 3
    (1, 2) | (2, 1) | [1, 2] | [1, 2) | (1, 2, 0) | 12 | 1
    \begin{pmatrix} 1 & 2 \end{pmatrix} | \begin{pmatrix} 1 \\ 2 \end{pmatrix}
    \begin{pmatrix} 1 \\ 2 \end{pmatrix} | \begin{pmatrix} 2 \\ 1 \end{pmatrix}
    \frac{1}{ab} | \frac{1}{a}b
    e^{ab} | e^a b
    a sin(x) | sin(x)
    2R | 2r
    9\pi cm^2 | 9\pi m^2 | 9
    Ann, Bob, Cy | Cy, Bob, Ann
    Vendor A, by $100 | Vendor B, by $100 | $100 | Vendor A | $100, vendor B | Vendor A, by $10
    Vendor A is cheaper by $100 | Vendor B is cheaper by $100 | $100
    The profit is $50 | The loss is $50 | 50
    Ann has 5 | Bob has 5
    Ann owes Bob $5 | Bob owes Ann $5
    The dose is 5 mg | 5 g
    5 (Ann) | 5 (Bob)
    Yes, because 7 times 13 is 91 | No, because 7 times 13 is 91 | 91
    Yes, 5 | Yes, 7 | Yes, on Monday | Yes, but only on Friday | Yes, if it rains | Yes, No
    Yes | Yes, but only on Friday | Yes and no | Not true
    No, it is 12 | No, it is 13 | 12
    No | No solution | None | No one
    CO | Co
    Tt | TT | tt
    AaBb | AABB | aabb
    NaCl | NACL
    C | C++ | C# | C♯
    10 Downing Street | 10
    Apollo 11 | 11 | Apollo 13
    3:45 | 3:54 | 3 | 3:45 pm
    1.2.3 | 1.2 | 1.2.30
    SELECT a FROM t | SELECT b FROM t
    max_len(x) | max_len(X)
""")


def read(text, kind):
    return read_answer(f"Answer: {text}", kind=kind, question="What is the result?")


@pytest.mark.parametrize(
    ("texts", "same"),
    [
        *(([row["a"], row["b"]], row["same"]) for row in SHARED),
        *((row, True) for row in SAME),
        *((row, False) for row in DIFFERENT),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value,
)
def test_pairs_in_a_vote_and_in_grading(texts, same):
    for a, b in permutations(texts, 2):
        assert same_answer(a, b) == same, (a, b)
        for kind in ("arithmetic", "logic"):
            assert same_answer(read(a, kind).stated, read(b, kind).stated) == same, (a, b, kind)
            assert is_right(read(a, kind), b, "What is the result?") == same, (a, b, kind)


@pytest.mark.parametrize(
    ("question", "answer", "gold", "right"),
    [
        ("How much more does she need?", "$5 more", "5", True),
        ("How much more does she need?", "She needs $5 more.", "$5", True),
        ("How much more does she need?", "$5 less", "5", False),
        ("How much profit did he make?", "$50 profit", "50", True),
        ("How much profit did he make?", "$50 loss", "50", False),
        ("What is the profit or loss?", "$50 loss", "50", False),
        ("By what percentage did it drop?", "20% decrease", "20", True),
        ("How many grams are in a dose?", "5 mg", "5", False),
        ("How many grams are in a dose?", "5 g", "5", True),
        ("How many dollars is it?", "50 cents", "50", False),
        ("How much is a dose?", "The dose is 5 mg.", "5 g", False),
        ("How much is a dose?", "The dose is 5 grams.", "5 g", True),
        ("How many dozens does she bake?", "2 dozen", "2", True),
        ("How many eggs does she bake?", "2 dozen", "24", True),
        ("How far is it?", "10m", "10", True),
        ("Simplify 3m + 7m.", "10m", "10", False),
        ("Sort 5, 3 and 7 in descending order.", "3, 5, 7", "7, 5, 3", False),
        ("Sort 5, 3 and 7 in descending order.", "7, 5, 3", "7,5,3", True),
        ("Solve for x and y.", "4, 5", "5, 4", False),
        ("Is 91 a product of two primes?", "Yes, because 7 times 13 is 91", "91", False),
    ],
)
def test_the_question_decides_what_may_be_left_out(question, answer, gold, right):
    found = read_answer(f"Answer: {answer}", kind="arithmetic", question=question)
    assert is_right(found, gold, question) == right


PIECES = [
    *"015 ,;=()[]{}$%/^-±!x",
    " and ",
    " g",
    "10^",
    "\\frac",
    " because ",
    "Yes",
    "x = ",
    " million",
    "٣",
]
answers = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(answers, answers)
def test_the_order_of_two_answers_never_matters(a, b):
    assert same_answer(a, b) == same_answer(b, a)
