-- What the release runs: each operator, format and engine at least once.
SET 'auto.offset.reset' = 'earliest';

-- RETENTION_MS=-1 passes to the results, so that no record expires however old the archives get.
CREATE STREAM clicks (user_id INT KEY, n INT, page STRING, item INT, tags ARRAY<STRING>, ms INT, at BIGINT)
  WITH (KAFKA_TOPIC='clicks', VALUE_FORMAT='JSON', PARTITIONS=3, RETENTION_MS=-1, TIMESTAMP='at');
CREATE STREAM arrivals (user_id INT KEY, n INT, page STRING)
  WITH (KAFKA_TOPIC='clicks', VALUE_FORMAT='JSON');
CREATE STREAM buys (user_id INT KEY, n INT, item INT, currency STRING, amount INT, at BIGINT)
  WITH (KAFKA_TOPIC='buys', VALUE_FORMAT='DELIMITED', PARTITIONS=2, RETENTION_MS=-1, TIMESTAMP='at');
CREATE TABLE users (id INT PRIMARY KEY, name STRING)
  WITH (KAFKA_TOPIC='users', VALUE_FORMAT='JSON', PARTITIONS=3);
CREATE TABLE plans (id INT PRIMARY KEY, plan STRING)
  WITH (KAFKA_TOPIC='plans', VALUE_FORMAT='KAFKA', PARTITIONS=2);
CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, total DECIMAL(9, 2))
  WITH (KAFKA_TOPIC='orders', VALUE_FORMAT='JSON', PARTITIONS=2);
CREATE TABLE rates (currency STRING PRIMARY KEY, rate INT, at BIGINT)
  WITH (KAFKA_TOPIC='rates', VALUE_FORMAT='JSON', PARTITIONS=2, TIMESTAMP='at');
CREATE TABLE pages (page STRING PRIMARY KEY, title STRING)
  WITH (KAFKA_TOPIC='pages', VALUE_FORMAT='JSON', PARTITIONS=1);

-- No state
CREATE STREAM slow WITH (VALUE_FORMAT='AVRO') AS
  SELECT user_id, n, UCASE(page) AS page, tags, ms * 2 AS doubled FROM clicks WHERE ms >= 30;
CREATE STREAM by_page WITH (VALUE_FORMAT='PROTOBUF') AS
  SELECT page, n, tags FROM slow PARTITION BY page;
CREATE STREAM tagged WITH (VALUE_FORMAT='JSON_SR') AS SELECT page, n, EXPLODE(tags) AS tag FROM by_page;
CREATE STREAM activity WITH (VALUE_FORMAT='PROTOBUF_NOSR') AS SELECT user_id, n, 'click' AS kind FROM clicks;
INSERT INTO activity WITH (QUERY_ID='ADD_BUYS') SELECT user_id, n, 'buy' AS kind FROM buys;

-- Aggregates, and filtered tables
CREATE TABLE habits WITH (FORMAT='AVRO') AS
  SELECT user_id, COUNT(*) AS n, SUM(ms) AS total, MIN(ms) AS least, MAX(ms) AS most, AVG(ms) AS mean,
    COUNT_DISTINCT(item) AS items, EARLIEST_BY_OFFSET(n) AS oldest, LATEST_BY_OFFSET(n, 2) AS newest,
    TOPK(ms, 3) AS top, COLLECT_LIST(n) AS every, COLLECT_SET(page) AS seen, HISTOGRAM(page) AS pages
  FROM clicks GROUP BY user_id;
CREATE TABLE common_tags WITH (KEY_FORMAT='JSON_SR') AS
  SELECT page, tag, COUNT(*) AS n FROM tagged GROUP BY page, tag HAVING COUNT(*) > 20;
CREATE TABLE large_orders WITH (FORMAT='PROTOBUF') AS SELECT id, user_id, total FROM orders WHERE total > 30;
CREATE TABLE big_spenders WITH (FORMAT='DELIMITED') AS
  SELECT user_id, COUNT(*) AS n, SUM(total) AS total FROM large_orders
  GROUP BY user_id HAVING SUM(total) > 100;
CREATE TABLE replaced AS SELECT page, COUNT(*) AS n FROM clicks GROUP BY page;
CREATE TABLE paused AS SELECT page, SUM(ms) AS total FROM clicks GROUP BY page;

-- Windows
CREATE TABLE tumbling AS SELECT page, COUNT(*) AS n FROM clicks WINDOW TUMBLING (SIZE 1 MINUTE) GROUP BY page;
CREATE TABLE hopping AS
  SELECT page, SUM(ms) AS total FROM clicks
  WINDOW HOPPING (SIZE 1 MINUTE, ADVANCE BY 20 SECONDS, GRACE PERIOD 15 SECONDS) GROUP BY page;
CREATE TABLE sessions AS SELECT user_id, COUNT(*) AS n FROM clicks WINDOW SESSION (8 SECONDS) GROUP BY user_id;
CREATE TABLE final_tumbling AS
  SELECT user_id, COUNT(*) AS n FROM clicks
  WINDOW TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 15 SECONDS) GROUP BY user_id EMIT FINAL;
CREATE TABLE final_sessions AS
  SELECT user_id, COUNT(*) AS n FROM clicks
  WINDOW SESSION (8 SECONDS, GRACE PERIOD 15 SECONDS) GROUP BY user_id EMIT FINAL;
-- As streams, these show a window that was emitted twice.
CREATE STREAM final_tumbling_log (user_id INT KEY, n BIGINT)
  WITH (KAFKA_TOPIC='FINAL_TUMBLING', VALUE_FORMAT='JSON', WINDOW_TYPE='TUMBLING', WINDOW_SIZE='1 MINUTE');
CREATE STREAM final_sessions_log (user_id INT KEY, n BIGINT)
  WITH (KAFKA_TOPIC='FINAL_SESSIONS', VALUE_FORMAT='JSON', WINDOW_TYPE='SESSION');

-- Joins
CREATE STREAM bought AS
  SELECT c.item AS item, c.n AS click, b.n AS buy FROM clicks c
  JOIN buys b WITHIN (5 SECONDS, 45 SECONDS) ON c.item = b.item;
CREATE STREAM maybe_bought AS
  SELECT ROWKEY AS item, c.n AS click, b.n AS buy FROM clicks c
  FULL JOIN buys b WITHIN 45 SECONDS GRACE PERIOD 15 SECONDS ON c.item = b.item;
CREATE STREAM priced AS
  SELECT b.currency AS currency, n, amount * rate AS price FROM buys b LEFT JOIN rates r ON b.currency = r.currency;
CREATE STREAM titled AS SELECT c.page AS page, n, title FROM clicks c JOIN pages p ON c.page = p.page;
CREATE STREAM visits AS
  SELECT a.page AS page, n, name, title FROM arrivals a
  JOIN users u ON a.user_id = u.id LEFT JOIN pages p ON a.page = p.page;
CREATE TABLE accounts AS SELECT ROWKEY AS id, name, plan FROM users u FULL JOIN plans p ON u.id = p.id;
CREATE TABLE named_orders AS SELECT o.id AS id, total, name FROM orders o JOIN users u ON o.user_id = u.id;
CREATE TABLE full_orders AS
  SELECT o.id AS id, name, plan FROM orders o
  LEFT JOIN users u ON o.user_id = u.id LEFT JOIN plans p ON o.user_id = p.id;

-- Ingestion
CREATE DATABASE shop;
CREATE TABLE shop.clicks_in (n Int32, page String, ms Int32) ENGINE = HaKafka
  SETTINGS kafka_topic_list = 'clicks', kafka_group_name = 'clicks-loader',
           kafka_format = 'JSONEachRow', input_format_skip_unknown_fields = 1;
CREATE TABLE shop.clicks (n Int32, page String, ms Int32) ENGINE = HaMergeTree PARTITION BY n % 2 ORDER BY n;
CREATE TABLE shop.summed (page String, ms Int64) ENGINE = HaSummingMergeTree ORDER BY page;
CREATE TABLE shop.distinct_ms (page String, ms AggregateFunction(uniqExact, Int32))
  ENGINE = HaAggregatingMergeTree ORDER BY page;
CREATE TABLE shop.replacing (page String, n Int32)
  ENGINE = HaReplacingMergeTree('{shard}', '{replica}', n) ORDER BY page;
CREATE TABLE shop.versioned (page String, n UInt32)
  ENGINE = HaUniqueMergeTree('{shard}', '{replica}', n) ORDER BY page UNIQUE KEY page;
CREATE MATERIALIZED VIEW shop.to_summed TO shop.summed AS SELECT page, ms FROM shop.clicks;
CREATE MATERIALIZED VIEW shop.to_distinct TO shop.distinct_ms AS
  SELECT page, uniqExactState(ms) AS ms FROM shop.clicks GROUP BY page;
CREATE MATERIALIZED VIEW shop.to_replacing TO shop.replacing AS SELECT page, n FROM shop.clicks;
CREATE MATERIALIZED VIEW shop.to_versioned TO shop.versioned AS SELECT page, n FROM shop.clicks;
CREATE MATERIALIZED VIEW shop.load_clicks TO shop.clicks AS SELECT n, page, ms FROM shop.clicks_in;

CREATE TABLE shop.users_in (name String) ENGINE = HaKafka
  SETTINGS kafka_topic_list = 'users', kafka_group_name = 'users-loader', kafka_format = 'JSONEachRow';
CREATE TABLE shop.users (id UInt32, name String) ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id;
CREATE MATERIALIZED VIEW shop.load_users TO shop.users AS
  SELECT reinterpretAsUInt32(reverse(_key)) AS id, name, _tombstone AS _delete_flag_ FROM shop.users_in;

-- An amount past 255 is a dead letter, until the column is widened.
CREATE TABLE shop.buys_in (n Int32, item Int32, currency String, amount UInt8, at Int64) ENGINE = HaKafka
  SETTINGS kafka_topic_list = 'buys', kafka_group_name = 'buys-loader', kafka_format = 'CSV';
CREATE TABLE shop.buys (n Int32, amount Int32) ENGINE = HaMergeTree ORDER BY n;
CREATE MATERIALIZED VIEW shop.load_buys TO shop.buys AS SELECT n, amount FROM shop.buys_in;

CREATE TABLE shop.slow (n Int32, doubled Int32) ENGINE = HaMergeTree ORDER BY n;
CREATE MATERIALIZED VIEW shop.load_slow TO shop.slow AS SELECT n, doubled FROM streams.slow;
CREATE TABLE shop.sales (id Int32, total Decimal(9, 2), name String)
  ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id;
CREATE MATERIALIZED VIEW shop.load_sales TO shop.sales AS
  SELECT id, total, name FROM streams.named_orders WHERE total > 10;

-- The other engines take rows that the test overrides.
CREATE TABLE shop.coalescing (id Int32, a Nullable(Int32), b Nullable(Int32))
  ENGINE = HaCoalescingMergeTree ORDER BY id;
CREATE TABLE shop.collapsing (id Int32, sign Int8)
  ENGINE = HaCollapsingMergeTree('{shard}', '{replica}', sign) ORDER BY id;
CREATE TABLE shop.versioned_collapsing (id Int32, sign Int8, version UInt8)
  ENGINE = HaVersionedCollapsingMergeTree('{shard}', '{replica}', sign, version) ORDER BY id;
INSERT INTO shop.coalescing VALUES (1, 10, NULL);
INSERT INTO shop.collapsing VALUES (1, 1), (2, 1);
INSERT INTO shop.versioned_collapsing VALUES (1, 1, 1), (2, 1, 1);
