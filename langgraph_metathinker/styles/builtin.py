"""The built-in styles. Examples are paid for on every call, so `cod` and `sot` keep theirs short."""

from langgraph_metathinker.styles.style import Notation, Search, Style

# Follows a question's choices. Without a line there, a small model continues the list and gives no answer.
AFTER_CHOICES = "Reason it out first, and only then choose."

_WET_BOOTS = f"Where would you leave wet boots to dry?\nA) pond\nB) porch\nC) freezer\n\n{AFTER_CHOICES}"
_MUFFINS = "Ana bakes 4 trays of 6 muffins and sells 9. How many are left?"

NONE = Style(
    name="none", description="the request as it was written, and the reply as it came", instructions=""
)

DIRECT = Style(
    name="direct", description="a plain reply, for chat, writing, code and explanations", instructions=""
)

COT = Style(
    name="cot",
    description="careful steps in full, for algebra and deduction",
    instructions="Work through the problem step by step, and explain each step.",
)

COD = Style(
    name="cod",
    description="a few words a step, for everyday questions",
    instructions="Think in steps, but jot each one down in about five words.",
    examples=(
        (_WET_BOOTS, "Drying needs air and shelter.\nAnswer: B"),
        (_MUFFINS, "Baked: 4 * 6 = 24\nLeft: 24 - 9 = 15\nAnswer: 15"),
    ),
)

_CHUNKED_SYMBOLISM = Notation(
    instructions="Reason in short equations, one a line, with a name for each quantity. No sentences.",
    examples=(
        (_MUFFINS, "baked = 4 * 6 = 24\nleft = 24 - 9 = 15\nAnswer: 15"),
        (
            "A pen costs $3 and a book twice as much. What do 2 pens and a book cost?",
            "book = 2 * 3 = 6\npens = 2 * 3 = 6\ntotal = 6 + 6 = 12\nAnswer: 12",
        ),
    ),
)

_CONCEPTUAL_CHAINING = Notation(
    instructions="Reason as a chain of key ideas joined by arrows. No sentences.",
    examples=(
        (_WET_BOOTS, "wet boots -> need air, shelter -> porch\nAnswer: B"),
        (
            "What language is spoken in the country whose capital is Lisbon?",
            "Lisbon -> Portugal -> Portuguese\nAnswer: Portuguese",
        ),
    ),
)

_EXPERT_LEXICONS = Notation(
    instructions="Reason in the field's own symbols and shorthand, as an expert's notes. No sentences.",
    examples=(
        (
            "What is the sum of the squares of the roots of x^2 - 5x + 3?",
            "Vieta: r+s = 5, rs = 3\nr^2+s^2 = (r+s)^2 - 2rs = 25 - 6 = 19\nAnswer: 19",
        ),
    ),
)

SOT = Style(
    name="sot",
    description="a sketch in symbols, for word problems",
    instructions=_CHUNKED_SYMBOLISM.instructions,
    examples=_CHUNKED_SYMBOLISM.examples,
    notations={
        "commonsense": _CONCEPTUAL_CHAINING,
        "logic": _CONCEPTUAL_CHAINING,
        "math": _EXPERT_LEXICONS,
        "open": _EXPERT_LEXICONS,
    },
)

TOT = Style(
    name="tot",
    description="a costly wide search, for plans",
    instructions="Offer steps that differ from each other.",
    search=Search(frontier="breadth"),
)

AOT = Style(
    name="aot",
    description="a costly search that backtracks, for puzzles",
    instructions="Put the most promising step first.",
    search=Search(frontier="depth"),
)

TOT_PROMPT = Style(
    name="tot_prompt",
    description="three experts compare steps, where slips are likely",
    instructions=(
        "Solve this as a panel of three experts. In each round, every expert offers one step, and the panel "
        "compares them and drops any that is mistaken. Go on until the panel agrees."
    ),
)

AOT_PROMPT = Style(
    name="aot_prompt",
    description="trial and backtracking in one reply, for small puzzles",
    instructions=(
        "Search for the solution in writing. Take the most promising option and follow it. At a dead end, "
        "say so, return to the last choice and take another option. Stop once a solution checks out."
    ),
)

META = Style(
    name="meta",
    description="one reply that picks its own style and then solves",
    instructions=(
        "First decide how to think. Name the kind of problem, choose a style, say why in one line, and then "
        "solve the problem in that style.\n"
        "Styles: Chain of Thought (full steps), Chain of Draft (a few words a step), Sketch of Thought "
        "(symbols and arrows), Tree of Thoughts (compare several branches), Algorithm of Thoughts (try one "
        "path, backtrack). If none fits, blend them or invent your own."
    ),
    examples=(
        (
            _WET_BOOTS,
            "Kind: commonsense\nStyle: Chain of Draft\nWhy: one everyday fact settles it.\n"
            "Drying needs air and shelter.\nAnswer: B",
        ),
        (
            "Which two-digit number is a square and has digits that add up to 13?",
            "Kind: puzzle\nStyle: List and Filter (invented)\nWhy: there are few candidates to test.\n"
            "Squares: 16, 25, 36, 49, 64, 81\nDigit sums: 7, 7, 9, 13, 10, 9\nAnswer: 49",
        ),
        (
            _MUFFINS,
            "Kind: arithmetic\nStyle: Sketch of Thought\nWhy: two equations hold the whole story.\n"
            "baked = 4 * 6 = 24\nleft = 24 - 9 = 15\nAnswer: 15",
        ),
    ),
)

ADAPTIVE = Style(
    name="adaptive",
    description="prose for a person and steps for a problem, as the model sees fit",
    instructions=(
        "Fit your reply to the request. If it is a problem to solve, work through it step by step. "
        "Otherwise reply as a helpful person would, in plain sentences, and cover all that was asked. "
        "If you lack a fact that only the user has, ask for it."
    ),
)

# Takes the place of the usual request for an answer line when the request may be open.
ANSWER_IF_DEFINITE = (
    "Use the request's language, and any format that it asks for. If it is a single question with one "
    'definite answer, finish with a line that starts "Answer:" and gives that answer. '
    "For advice, an explanation or conversation, leave that line out."
)

BUILT_IN = {
    style.name: style
    for style in (COT, COD, SOT, TOT, AOT, TOT_PROMPT, AOT_PROMPT, META, DIRECT, ADAPTIVE, NONE)
}
DEFAULT_STYLES = ("cot", "cod", "sot", "tot", "aot", "tot_prompt")
# Styles whose reply may be a sketch and not sentences.
TERSE = (COD, SOT, META)
