"""The ceiling for ingestion: ClickHouse inserts the same bytes from memory, with no Kafka.

memory_insert.py FILE THREADS CREATE_TABLE reads the file, says `ready`, waits for a line, inserts
in blocks, and prints the table's count and total size.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import chdb

BLOCK_ROWS = 65_536


def insert(blocks: list[bytes]) -> None:
    connection = chdb.connect("data")
    for block in blocks:
        with connection.send_insert("INSERT INTO events", "JSONEachRow") as stream:
            stream.append(block)
            stream.finish()


def main(path: str, threads: int, create_table: str) -> None:
    connection = chdb.connect("data")
    connection.query(create_table)
    with open(path, "rb") as lines:
        blocks = list(iter(lambda: b"".join(islice(lines, BLOCK_ROWS)), b""))
    insert(blocks[:2])
    connection.query("TRUNCATE TABLE events")
    print("ready", flush=True)
    input()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(insert, [blocks[n::threads] for n in range(threads)]))
    totals = connection.query("SELECT count(), sum(size) FROM events", "TSV")
    print(totals.bytes().decode().strip(), flush=True)
    input()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
