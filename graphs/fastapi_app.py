"""Both sets of routes on your own app. Needs the `serve` extra. Run: python -m graphs.fastapi_app"""

import uvicorn
from fastapi import FastAPI

from graphs.metathinker import create_graph
from langgraph_metathinker.integrations.langserve import add_metathinker_routes
from langgraph_metathinker.integrations.openai import add_openai_routes


def create_app() -> FastAPI:
    app = FastAPI()
    add_openai_routes(app, create_graph())
    add_metathinker_routes(app, create_graph(), path="/think")

    @app.get("/health")
    def health() -> str:
        return "ok"

    return app


if __name__ == "__main__":
    print("Playground: http://127.0.0.1:8000/think/playground/")
    uvicorn.run(create_app())
