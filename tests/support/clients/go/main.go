// Uses clickhouse-go over HTTP, as Grafana does, and prints what it read as JSON.
package main

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
)

type row struct {
	ID    uint32            `ch:"id"`
	Name  string            `ch:"name"`
	At    time.Time         `ch:"at"`
	Tags  []string          `ch:"tags"`
	Extra map[string]uint16 `ch:"extra"`
	Note  *string           `ch:"note"`
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	address, table := os.Args[1], os.Args[2]
	method := map[string]clickhouse.CompressionMethod{
		"none": clickhouse.CompressionNone, "lz4": clickhouse.CompressionLZ4,
	}[os.Args[3]]
	conn, err := clickhouse.Open(&clickhouse.Options{
		Addr:        []string{address},
		Protocol:    clickhouse.HTTP,
		Compression: &clickhouse.Compression{Method: method},
	})
	check(err)
	// The client turns a deadline into max_execution_time.
	deadline, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	ctx := clickhouse.Context(deadline)
	check(conn.Ping(ctx))
	check(conn.Exec(ctx, "CREATE TABLE "+table+` (id UInt32, name LowCardinality(String),
		at DateTime('Asia/Tokyo'), tags Array(String), extra Map(String, UInt16),
		note Nullable(String)) ENGINE = HaMergeTree ORDER BY id`))
	batch, err := conn.PrepareBatch(ctx, "INSERT INTO "+table)
	check(err)
	for id, name := range []string{"ash", "elm"} {
		extra := map[string]uint16{"k": 7}
		check(batch.AppendStruct(&row{uint32(id), name, time.Unix(0, 0), []string{name}, extra, nil}))
	}
	check(batch.Send())

	var filtered, none []row
	filter := " SETTINGS additional_table_filters = {'" + table + `': ' name = \'elm\' '}`
	check(conn.Select(ctx, &filtered, "SELECT * FROM "+table+filter))
	check(conn.Select(ctx, &none, "SELECT * FROM "+table+" WHERE id > 5"))
	numbers, err := conn.Query(ctx, "SELECT number FROM numbers(300000)")
	check(err)
	var sum, number uint64
	for numbers.Next() {
		check(numbers.Scan(&number))
		sum += number
	}
	check(numbers.Err())
	check(json.NewEncoder(os.Stdout).Encode([]any{filtered, len(none), sum}))
}
