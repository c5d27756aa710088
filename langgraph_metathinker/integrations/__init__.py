"""Ways into other programs: agent tools, agent middleware, HTTP routes and LangSmith."""
