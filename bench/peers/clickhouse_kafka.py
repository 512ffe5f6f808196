"""ClickHouse with its own Kafka engine. Each line of input is a statement, and gets a JSON line."""

import json
import sys

from chdb import session


def main() -> None:
    clickhouse = session.Session("data")
    for line in sys.stdin:
        output = clickhouse.query(line, "JSONCompactEachRow").bytes()
        print(json.dumps([json.loads(row) for row in output.splitlines()]), flush=True)


if __name__ == "__main__":
    main()
