"""Some servers refuse a request whose cap, and not whose prompt, is more than the model can hold."""

import re

# As OpenAI, vLLM, Anthropic and Text Generation Inference word it.
_OUTPUT_LIMIT = re.compile(r"(?:supports at most|max_tokens: \d+ >) (\d{1,9})(?: completion tokens|,)")
_CONTEXT_LIMIT = re.compile(
    r"(?:maximum context length is|exceed context limit: \d+ \+ \d+ >|`max_new_tokens` must be <=) (\d{1,9})"
)
_PROMPT_SIZE = re.compile(
    r"\((\d{1,9}) in the messages|(?:your request has|exceed context limit:|Given:|resulted in) (\d{1,9})"
)


def cap_that_fits(error: Exception, estimated_prompt: int) -> int | None:
    """The largest cap that a refusal leaves room for, or None if it names no limit."""
    text = str(error)
    if output := _OUTPUT_LIMIT.search(text):
        return int(output[1])
    if context := _CONTEXT_LIMIT.search(text):
        prompt = _PROMPT_SIZE.search(text)
        return int(context[1]) - (int(prompt[1] or prompt[2]) if prompt else estimated_prompt)
    return None
