"""`metathinker serve`."""

import socket
from ipaddress import ip_address
from typing import Annotated

import typer

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.cli.common import (
    DEFAULT_BUDGET,
    MaxCallsOption,
    MaxCostOption,
    MaxSecondsOption,
    MaxTokensOption,
    ModelsOption,
    PriceOption,
    SelectorOption,
    StylesOption,
    err,
    faults_in_one_line,
    read_models,
    selector_or_path,
    styles_on_offer,
)
from langgraph_metathinker.vocabulary import Effort

commands = typer.Typer()


@commands.command()
def serve(
    models: ModelsOption = None,
    prices: PriceOption = None,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs METATHINKER_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    effort: Annotated[Effort, typer.Option(help="For requests that name none.")] = "medium",
    selector: SelectorOption = "auto",
    styles_file: StylesOption = None,
    max_tokens: MaxTokensOption = DEFAULT_BUDGET.max_tokens,
    max_calls: MaxCallsOption = DEFAULT_BUDGET.max_calls,
    max_seconds: MaxSecondsOption = DEFAULT_BUDGET.max_seconds,
    max_cost: MaxCostOption = None,
) -> None:
    """Answer questions over HTTP: OpenAI's chat routes, and LangServe's routes and playground."""
    with faults_in_one_line():
        import uvicorn

        from langgraph_metathinker.graph.machine import create_metathinker
        from langgraph_metathinker.integrations.server.app import create_app
        from langgraph_metathinker.integrations.server.guard import KEY_VARIABLE, read_key

        # Check the flags and take the port first, since loading a model can take minutes.
        if not _is_loopback(host) and read_key() is None:
            raise ValueError(f"Listening on {host!r} would let others spend your tokens. Set {KEY_VARIABLE}.")
        budget = Budget(
            max_tokens=max_tokens, max_calls=max_calls, max_seconds=max_seconds, max_cost=max_cost
        )
        styles = styles_on_offer(styles_file)
        listener = _bind(host, port)
        graph = create_metathinker(
            read_models(models, prices),
            styles=styles,
            selector=selector_or_path(selector),
            effort=effort,
            budget=budget,
        )
        url_host = f"[{host}]" if ":" in host else host
        app = create_app(graph, url_host)
    url = f"http://{url_host}:{listener.getsockname()[1]}"
    err.print(f'OpenAI clients: the base URL is {url}/v1 and the model is "metathinker"', soft_wrap=True)
    if app.state.has_playground:
        err.print(f"Playground: {url}/playground/", soft_wrap=True)
    else:
        err.print("LangServe is not installed, so its routes and playground are off.", soft_wrap=True)
    uvicorn.Server(uvicorn.Config(app)).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _bind(host: str, port: int) -> socket.socket:
    """A socket that holds the port, and refuses connections until the server is ready."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise ValueError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    return listener
