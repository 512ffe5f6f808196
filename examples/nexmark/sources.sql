-- Times are in milliseconds, and prices in cents.
CREATE STREAM person (id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING,
    state STRING, date_time BIGINT, extra STRING)
  WITH (KAFKA_TOPIC='person', FORMAT='JSON', PARTITIONS=2, TIMESTAMP='date_time');

CREATE STREAM auction (id BIGINT, item_name STRING, description STRING, initial_bid BIGINT,
    reserve BIGINT, date_time BIGINT, expires BIGINT, seller BIGINT, category BIGINT, extra STRING)
  WITH (KAFKA_TOPIC='auction', FORMAT='JSON', PARTITIONS=2, TIMESTAMP='date_time');

CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
    date_time BIGINT, extra STRING)
  WITH (KAFKA_TOPIC='bid', FORMAT='JSON', PARTITIONS=2, TIMESTAMP='date_time');

-- For q12: the same bids, at the times when they reached the topic.
CREATE STREAM arriving_bid (bidder BIGINT) WITH (KAFKA_TOPIC='bid', FORMAT='JSON');

-- For q13. Fill it before the bids come.
CREATE TABLE side_input (id BIGINT PRIMARY KEY, label STRING)
  WITH (KAFKA_TOPIC='side_input', FORMAT='JSON', PARTITIONS=2);
