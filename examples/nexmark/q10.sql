-- Every bid, stored by day. The benchmark writes files; here the bids land in a columnar table.
CREATE TABLE q10 (auction Int64, bidder Int64, price Int64, date_time Int64, extra String,
    day Date, minute String)
  ENGINE = HaMergeTree PARTITION BY day ORDER BY date_time;

CREATE MATERIALIZED VIEW q10_view TO q10 AS
  SELECT auction, bidder, price, date_time, extra,
    toDate(fromUnixTimestamp64Milli(date_time, 'UTC')) AS day,
    formatDateTime(fromUnixTimestamp64Milli(date_time, 'UTC'), '%H:%i') AS minute
  FROM streams.bid;
