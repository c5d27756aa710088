"""`metathinker serve`."""

import socket
from ipaddress import ip_address
from typing import Annotated

import typer

from langgraph_metathinker.cli.common import Answering, err, faults_in_one_line, with_flags

MONITORING = "Monitoring"

commands = typer.Typer()


@commands.command()
@with_flags
def serve(
    setup: Answering,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs METATHINKER_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    show_details: Annotated[
        bool, typer.Option("--show-details", help="Send clients rejected replies, thinking and errors.")
    ] = False,
    log: Annotated[
        str | None,
        typer.Option(help="The request log: a file, or a PostgreSQL URL.", rich_help_panel=MONITORING),
    ] = None,
    log_text: Annotated[
        bool,
        typer.Option(
            "--log-text", help="Log requests and replies too, for tune.", rich_help_panel=MONITORING
        ),
    ] = False,
    audit: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="The share of requests to audit.", rich_help_panel=MONITORING),
    ] = None,
    rollout: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Replaces every feature's rollout.", rich_help_panel=MONITORING),
    ] = None,
) -> None:
    """Answer requests over HTTP: OpenAI's routes, and LangServe's routes and playground."""
    with faults_in_one_line():
        import uvicorn

        from langgraph_metathinker.graph.machine import create_metathinker
        from langgraph_metathinker.integrations.server.access import KEY_VARIABLE, read_key
        from langgraph_metathinker.integrations.server.app import create_app
        from langgraph_metathinker.monitoring.request_log import RequestLog

        # Check the flags and take the port first, since loading a model can take minutes.
        if not _is_loopback(host) and read_key() is None:
            raise ValueError(f"Listening on {host!r} would let others spend your tokens. Set {KEY_VARIABLE}.")
        if log_text and not log:
            raise ValueError("--log-text needs --log.")
        listener = _bind(host, port)
        request_log = RequestLog(log, text=log_text) if log else None
        graph = create_metathinker(**setup.arguments(), log=request_log, audit=audit, rollout=rollout)
        url_host = f"[{host}]" if ":" in host else host
        app = create_app(graph, url_host, show_details)
    url = f"http://{url_host}:{listener.getsockname()[1]}"
    err.print(f"OpenAI clients: the base URL is {url}/v1", soft_wrap=True)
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
