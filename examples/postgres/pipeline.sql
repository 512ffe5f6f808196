CREATE SOURCE CONNECTOR IF NOT EXISTS shop WITH (
  'connector.class' = 'io.debezium.connector.postgresql.PostgresConnector',
  'plugin.name' = 'pgoutput',
  'database.hostname' = '127.0.0.1',
  'database.port' = '5433',
  'database.user' = 'postgres',
  'database.password' = 'postgres',
  'database.dbname' = 'shop',
  'topic.prefix' = 'shop',
  'skipped.operations' = 'none',
  'value.converter' = 'org.apache.kafka.connect.json.JsonConverter',
  'value.converter.replace.null.with.default' = 'false'
);
ASSERT TOPIC 'shop.public.users' TIMEOUT 60 SECONDS;
ASSERT TOPIC 'shop.public.orders' TIMEOUT 60 SECONDS;

CREATE TABLE IF NOT EXISTS users
  WITH (KAFKA_TOPIC='shop.public.users', FORMAT='JSON', ENVELOPE='DEBEZIUM');
CREATE TABLE IF NOT EXISTS orders
  WITH (KAFKA_TOPIC='shop.public.orders', FORMAT='JSON', ENVELOPE='DEBEZIUM');

CREATE TABLE IF NOT EXISTS enriched AS
  SELECT o.id AS id, total, placed, region FROM orders o JOIN users u ON o.user_id = u.id;
CREATE TABLE IF NOT EXISTS sales (id Int64, total Decimal(10, 2), placed DateTime64(3), region String)
  ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id;
CREATE MATERIALIZED VIEW IF NOT EXISTS load_sales TO sales AS
  SELECT id, total, placed, region FROM streams.enriched;
