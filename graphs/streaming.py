"""Show progress, and the reply as it is written. Run: python -m graphs.streaming"""

from typing import Any

from graphs.metathinker import create_graph

if __name__ == "__main__":
    request = {"question": "Six eggs cost $3. What do ten cost?", "options": {"effort": "low"}}
    event: Any
    for mode, event in create_graph().stream(request, stream_mode=["custom", "messages"]):
        if mode == "messages":
            print(event[0].text, end="", flush=True)
        else:
            print(f"\n[{event['type']}: {event['style']}]")
