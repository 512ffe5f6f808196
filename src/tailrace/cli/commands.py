"""The commands and their options. Each imports what it needs, so that all of them start quickly."""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import tailrace
from tailrace.cli.terminal import report
from tailrace.errors import Rejected, TailraceError

if TYPE_CHECKING:
    from tailrace.client.connection import Connection

app = typer.Typer(
    help="Tailrace: a streaming SQL database for Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DEFAULT_URL = "http://127.0.0.1:8088"
Url = Annotated[str, Option(envvar="TAILRACE_URL", help="The node's ksqlDB port.")]
UserName = Annotated[
    str | None,
    Option(envvar="TAILRACE_USER", help="Its password is TAILRACE_PASSWORD, or is asked for."),
]
Encoding = Annotated[
    str | None, Option(help="The input's, unless it is UTF-8, or UTF-16 with a byte order mark.")
]
CaFile = Annotated[
    Path | None, Option(envvar="TAILRACE_CA_FILE", help="The certificates to trust, as PEM.")
]


def run() -> None:
    try:
        app(prog_name="tailrace")
    except TailraceError as error:
        report(error)
        sys.exit(1)


def connect(url: str, user: str | None, ca_file: Path | None) -> "Connection":
    return tailrace.connect(url, user=user, password=_password_of(user), ca_file=ca_file)


def _password_of(user: str | None) -> str | None:
    password = os.environ.get("TAILRACE_PASSWORD")
    if user and password is None:
        password = typer.prompt(f"Password of {user}", hide_input=True, err=True)
    return password


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tailrace {tailrace.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    seconds: Annotated[float | None, Option(min=0, help="Stop after this long.")] = None,
) -> None:
    """Run a small shop's traffic through a join, and check the result."""
    from tailrace.cli.demo import run_demo

    raise typer.Exit(0 if run_demo(seconds) else 1)


@app.command()
def serve(
    data_dir: Annotated[Path | None, Option(help="Where the node keeps its data.")] = None,
    ksql_port: Annotated[int | None, Option(help="ksqlDB's API. [default: 8088]")] = None,
    clickhouse_port: Annotated[int | None, Option(help="ClickHouse's API. [default: 8123]")] = None,
    host: Annotated[str | None, Option(help="Address to listen on. [default: 127.0.0.1]")] = None,
    bootstrap_servers: Annotated[
        str | None, Option(help="Kafka brokers. Without them, topics are embedded.")
    ] = None,
    service_id: Annotated[str | None, Option(help="Nodes with one id form a cluster.")] = None,
    workers: Annotated[int | None, Option(help="Worker processes. [default: one a core]")] = None,
    zookeeper: Annotated[str | None, Option(help="ZooKeeper servers, for replicas.")] = None,
    shard: Annotated[int | None, Option(help="This node's shard. [default: 1]")] = None,
    replica: Annotated[str | None, Option(help="This node's name in its shard.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    assigned: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. It may repeat.")
    ] = None,
) -> None:
    """Run a node."""
    from tailrace.cli.serve import run_node

    flags = {
        "data.dir": data_dir,
        "ksql.port": ksql_port,
        "clickhouse.port": clickhouse_port,
        "host": host,
        "bootstrap.servers": bootstrap_servers,
        "ksql.service.id": service_id,
        "workers": workers,
        "zookeeper": zookeeper,
        "shard": shard,
        "replica": replica,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    run_node(given, assigned or [], config)


@app.command()
def sql(
    url: Url = DEFAULT_URL,
    execute: Annotated[str | None, Option("-e", "--execute", help="Run this SQL.")] = None,
    file: Annotated[Path | None, Option("-f", "--file", help="Run this file.")] = None,
    output: Annotated[Literal["table", "json", "csv"], Option(help="How to show rows.")] = "table",
    encoding: Encoding = None,
    user: UserName = None,
    ca_file: CaFile = None,
) -> None:
    """Run SQL of either dialect, in a shell or as a script."""
    from tailrace.cli.output import run_script
    from tailrace.cli.text import read_text

    if execute is not None and file is not None:
        raise Rejected("give either -e or -f, not both")
    with connect(url, user, ca_file) as connection:
        if execute is None and file is None and sys.stdin.isatty():
            from tailrace.cli.shell import run_shell

            run_shell(connection, output)
        else:
            script = read_text(file, encoding) if execute is None else execute
            run_script(connection, script, output)


@app.command()
def produce(
    topic: Annotated[str, Argument(help="It is created if it does not exist.")],
    file: Annotated[Path | None, Argument(help="Without it, standard input.")] = None,
    url: Url = DEFAULT_URL,
    layout: Annotated[
        Literal["auto", "lines", "json", "csv"],
        Option("--format", help="What one message is: a line, a JSON value or a CSV record."),
    ] = "auto",
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a CSV's first row is names.")
    ] = None,
    encoding: Encoding = None,
    key_field: Annotated[str | None, Option(help="The JSON field or CSV column of keys.")] = None,
    key_separator: Annotated[
        str | None, Option(help="Each line is a key, this text, and a value.")
    ] = None,
    key_type: Annotated[
        Literal["auto", "string", "int", "bigint", "double"],
        Option(help="How keys are written. auto follows the topic's stream or table."),
    ] = "auto",
    user: UserName = None,
    ca_file: CaFile = None,
) -> None:
    """Write messages to a topic, one a line."""
    from tailrace.cli.messages import Reading
    from tailrace.cli.produce import produce_file

    reading = Reading(layout, header, encoding, key_field, key_separator)
    with connect(url, user, ca_file) as connection:
        produce_file(connection, topic, file, reading, key_type)


@app.command("import")
def import_(
    topic: Annotated[str, Argument(help="It is loaded from its beginning, and then followed.")],
    url: Url = DEFAULT_URL,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the SQL, and run none.")] = False,
    table: Annotated[str | None, Option(help="The table's name. [default: the topic's]")] = None,
    cluster: Annotated[str, Option(help="A named connection to another Kafka cluster.")] = "",
    refuse_unknown_fields: Annotated[
        bool,
        Option("--refuse-unknown-fields", help="Make a dead letter of a message with a new field."),
    ] = False,
    user: UserName = None,
    ca_file: CaFile = None,
) -> None:
    """Infer a topic's format and columns, and load it into a table."""
    from tailrace.cli.importing import import_topic
    from tailrace.client.http import HttpTransport

    with closing(HttpTransport(url, user, _password_of(user), ca_file)) as node:
        request = {"topic": topic, "cluster": cluster}
        import_topic(
            node, request, table, dry_run=dry_run, refuse_unknown_fields=refuse_unknown_fields
        )


@app.command()
def apply(
    file: Annotated[Path, Argument(help="Definitions, in either dialect.")],
    url: Url = DEFAULT_URL,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and run nothing.")] = False,
    replace: Annotated[
        bool, Option("--replace", help="Replace what has changed, which may rebuild tables.")
    ] = False,
    drop: Annotated[
        bool, Option("--drop", help="Drop what the file lacks, columnar tables and their rows too.")
    ] = False,
    encoding: Encoding = None,
    user: UserName = None,
    ca_file: CaFile = None,
) -> None:
    """Bring a node to the definitions in a file."""
    from tailrace.cli.terminal import visible
    from tailrace.cli.text import read_text
    from tailrace.client.http import HttpTransport
    from tailrace.client.protocol import ApplyRequest

    script = read_text(file, encoding)
    with closing(HttpTransport(url, user, _password_of(user), ca_file)) as node:
        for step in node.call("apply", ApplyRequest(script, True, replace, drop)):
            note = step["note"] and f" ({step['note']})"
            print(visible(f"{step['action']:<9} {step['subject']}{note}"), flush=True)
        if not dry_run:
            node.call("apply", ApplyRequest(script, False, replace, drop))


@app.command()
def backup(
    directory: Annotated[Path, Argument(help="Where to keep it, on this machine.")],
    url: Url = DEFAULT_URL,
    sources: Annotated[
        bool, Option(help="On Kafka, also copy the topics that others write to streams and tables.")
    ] = True,
    user: UserName = None,
    ca_file: CaFile = None,
) -> None:
    """Copy a running node's data, or its whole cluster's, as of one moment."""
    from tailrace.client.http import HttpTransport
    from tailrace.engine.backup.archive import save

    with closing(HttpTransport(url, user, _password_of(user), ca_file)) as node:
        size = save(node.backup(sources=sources), directory)
    print(f"Backed up {size:,} bytes to {directory}.")


@app.command()
def restore(
    directory: Annotated[Path, Argument(help="What `tailrace backup` wrote.")],
    data_dir: Annotated[Path, Option(help="The data directory to make.")],
) -> None:
    """Make a data directory from a backup."""
    from tailrace.engine.backup import archive, contents

    archive.restore(directory, data_dir)
    print(f"Restored to {data_dir}. Serve it with the settings of the node that was backed up.")
    if (data_dir / contents.FOLDER).exists():
        print("A new --service-id goes back to the backup's moment. The old one catches up.")


@app.command()
def hash_password() -> None:
    """Hash a password for the setting users.<name>.password."""
    from tailrace.server import users

    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    if not password:
        raise Rejected("the password is empty")
    print(users.hash_password(password))


@app.command()
def replay() -> None:
    """Run scenarios deterministically: one JSON line in, one out."""
    from tailrace.tools.replay import main

    main()
