-- Each section starts with a line of "--", its name, and the result's key columns if it has any.

-- sources
CREATE TABLE events (k BIGINT, id BIGINT, ts BIGINT, user_id INT, service STRING, region STRING,
    status INT, latency DOUBLE, size BIGINT, path STRING)
  WITH ('connector' = 'kafka', 'topic' = '{prefix}-events', {appended}, {raw_key}, 'key.fields' = 'k');
CREATE TABLE orders (id INT PRIMARY KEY NOT ENFORCED, user_id INT, amount INT, state STRING,
    region STRING, item STRING, placed BIGINT)
  WITH ('connector' = 'upsert-kafka', 'topic' = '{prefix}-orders', {json}, {raw_key});
CREATE TABLE users (u_id INT PRIMARY KEY NOT ENFORCED, name STRING, email STRING, region STRING,
    joined BIGINT)
  WITH ('connector' = 'upsert-kafka', 'topic' = '{prefix}-users', {json}, {raw_key});

CREATE TABLE person (id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING,
    state STRING, date_time BIGINT, extra STRING,
    t AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR t AS t - INTERVAL '4' SECOND)
  WITH ('connector' = 'kafka', 'topic' = '{prefix}-person', {appended});
CREATE TABLE auction (id BIGINT, item_name STRING, description STRING, initial_bid BIGINT,
    reserve BIGINT, date_time BIGINT, expires BIGINT, seller BIGINT, category BIGINT, extra STRING,
    t AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR t AS t - INTERVAL '4' SECOND)
  WITH ('connector' = 'kafka', 'topic' = '{prefix}-auction', {appended});
CREATE TABLE bid (auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
    date_time BIGINT, extra STRING,
    t AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR t AS t - INTERVAL '4' SECOND)
  WITH ('connector' = 'kafka', 'topic' = '{prefix}-bid', {appended});
CREATE TABLE arriving_bid (bidder BIGINT, t TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
    WATERMARK FOR t AS t)
  WITH ('connector' = 'kafka', 'topic' = '{prefix}-bid', {appended});
-- Its watermark is far ahead, since the table is complete before the first bid.
CREATE TABLE side_input (id BIGINT PRIMARY KEY NOT ENFORCED, label STRING,
    t TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', WATERMARK FOR t AS t + INTERVAL '99' YEAR)
  WITH ('connector' = 'upsert-kafka', 'topic' = '{prefix}-side_input', {json}, {raw_key});

CREATE VIEW during AS
  SELECT id, item_name, description, initial_bid, reserve, a.date_time AS opened, expires, seller,
    category, a.extra AS extra, bidder, price, b.date_time AS bid_time, b.extra AS bid_extra
  FROM auction a JOIN bid b ON id = b.auction AND b.date_time BETWEEN a.date_time AND expires;
CREATE VIEW dated_bid AS
  SELECT *, DATE_FORMAT(t, 'yyyy-MM-dd') AS `day`, price < 10000 AS low,
    price >= 10000 AND price < 1000000 AS middle, price >= 1000000 AS high
  FROM bid;

-- filter
SELECT k, user_id AS USER_ID, service AS SERVICE, size AS SIZE FROM events WHERE size >= 50000;

-- window WHO,SINCE
SELECT user_id AS WHO, ts - MOD(ts, 60000) AS SINCE, COUNT(*) AS N, SUM(size) AS TOTAL
FROM events GROUP BY user_id, ts - MOD(ts, 60000);

-- fk-join id
SELECT id, amount AS AMOUNT, state AS STATE, name AS NAME FROM orders JOIN users ON user_id = u_id;

-- nexmark-q0
SELECT auction, bidder, price, date_time, extra FROM bid;

-- nexmark-q1
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid;

-- nexmark-q2
SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0;

-- nexmark-q3
SELECT name, city, state, a.id AS id FROM auction a JOIN person p ON seller = p.id
WHERE category = 10 AND state IN ('OR', 'ID', 'CA');

-- nexmark-q4 category
SELECT category, AVG(CAST(best AS DOUBLE)) AS average
FROM (SELECT category, MAX(price) AS best FROM during GROUP BY id, category) GROUP BY category;

-- nexmark-q5
WITH counts AS (
  SELECT auction, window_start, window_end, COUNT(*) AS bids
  FROM HOP(TABLE bid, DESCRIPTOR(t), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
  GROUP BY auction, window_start, window_end)
SELECT auction, 1000 * UNIX_TIMESTAMP(CAST(c.window_start AS STRING)) AS starts, bids
FROM counts c JOIN (
  SELECT window_start, window_end, MAX(bids) AS most FROM counts GROUP BY window_start, window_end) m
ON c.window_start = m.window_start AND c.window_end = m.window_end AND bids = most;

-- nexmark-q6 seller
SELECT seller, AVG(CAST(best AS DOUBLE)) AS average FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) AS place
  FROM (SELECT id, seller, expires, MAX(price) AS best FROM during GROUP BY id, seller, expires))
WHERE place <= 10 GROUP BY seller;

-- nexmark-q7
SELECT auction, price, bidder, date_time, extra FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY price DESC) AS place
  FROM TUMBLE(TABLE bid, DESCRIPTOR(t), INTERVAL '10' SECOND))
WHERE place = 1;

-- nexmark-q8
SELECT id, name, 1000 * UNIX_TIMESTAMP(CAST(p.window_start AS STRING)) AS starts
FROM (
  SELECT id, name, window_start, window_end
  FROM TUMBLE(TABLE person, DESCRIPTOR(t), INTERVAL '10' SECOND)
  GROUP BY id, name, window_start, window_end
) p JOIN (
  SELECT seller, window_start, window_end
  FROM TUMBLE(TABLE auction, DESCRIPTOR(t), INTERVAL '10' SECOND)
  GROUP BY seller, window_start, window_end
) a ON id = seller AND p.window_start = a.window_start AND p.window_end = a.window_end;

-- nexmark-q9 id
SELECT id, item_name, description, initial_bid, reserve, opened, expires, seller, category, extra,
  bidder, price, bid_time, bid_extra
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY price DESC, bid_time) AS place FROM during)
WHERE place = 1;

-- nexmark-q11
SELECT bidder, COUNT(*) AS bids, MIN(date_time) AS starts, MAX(date_time) AS ends
FROM SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(t), INTERVAL '10' SECOND)
GROUP BY bidder, window_start, window_end;

-- nexmark-q12
SELECT bidder, COUNT(*) AS bids, 1000 * UNIX_TIMESTAMP(CAST(window_start AS STRING)) AS starts,
  1000 * UNIX_TIMESTAMP(CAST(window_end AS STRING)) AS ends
FROM TUMBLE(TABLE arriving_bid, DESCRIPTOR(t), INTERVAL '10' SECOND)
GROUP BY bidder, window_start, window_end;

-- nexmark-q13
SELECT auction, bidder, price, date_time, label
FROM (SELECT *, MOD(auction, CAST(10000 AS BIGINT)) AS wanted FROM bid) b
JOIN side_input FOR SYSTEM_TIME AS OF b.t ON wanted = id;

-- nexmark-q14
SELECT auction, bidder, 0.908 * price AS price,
  CASE
    WHEN MOD(date_time / 3600000, 24) BETWEEN 8 AND 18 THEN CAST('day' AS STRING)
    WHEN MOD(date_time / 3600000, 24) NOT BETWEEN 7 AND 19 THEN 'night'
    ELSE 'other'
  END AS time_of_day,
  date_time, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_count
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- nexmark-q15 day
SELECT `day`, {bids}, {bidders_and_auctions} FROM dated_bid GROUP BY `day`;

-- nexmark-q16 channel,day
SELECT channel, `day`, MAX(DATE_FORMAT(t, 'HH:mm')) AS `minute`, {bids}, {bidders_and_auctions}
FROM dated_bid GROUP BY channel, `day`;

-- nexmark-q17 auction,day
SELECT auction, `day`, {bids}, MIN(price) AS `least`, MAX(price) AS most,
  AVG(CAST(price AS DOUBLE)) AS average, SUM(price) AS total
FROM dated_bid GROUP BY auction, `day`;

-- nexmark-q18 bidder,auction
SELECT auction, bidder, price, channel, url, date_time, extra
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY t DESC) AS place FROM bid)
WHERE place = 1;

-- nexmark-q19 auction,place
SELECT auction, bidder, price, channel, url, date_time, extra, place
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, date_time) AS place FROM bid)
WHERE place <= 10;

-- nexmark-q20
SELECT auction, bidder, price, channel, url, b.date_time AS bid_time, b.extra AS bid_extra,
  item_name, description, initial_bid, reserve, a.date_time AS opened, expires, seller, category,
  a.extra AS extra
FROM bid b JOIN auction a ON b.auction = id WHERE category = 10;

-- nexmark-q21
SELECT * FROM (
  SELECT auction, bidder, price, channel,
    CASE LOWER(channel)
      WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
      ELSE REGEXP_EXTRACT(url, '[&?]channel_id=([^&]*)', 1)
    END AS channel_id
  FROM bid
) WHERE channel_id IS NOT NULL;

-- nexmark-q22
SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3) AS `first`,
  SPLIT_INDEX(url, '/', 4) AS `second`, SPLIT_INDEX(url, '/', 5) AS third
FROM bid;
