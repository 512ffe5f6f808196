"""The `tailrace` command and its shell."""


def main() -> None:
    from tailrace.cli.commands import run

    run()
