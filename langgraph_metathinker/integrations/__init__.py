"""Ways into other programs: agent tools, agent middleware, LangServe and LangSmith."""
