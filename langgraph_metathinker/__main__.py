"""`python -m langgraph_metathinker` is the `metathinker` command."""

from langgraph_metathinker.cli import main

main()
