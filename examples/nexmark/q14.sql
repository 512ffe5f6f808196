-- The bids in a range of euros, with the time of day and a count of letters.
CREATE STREAM q14 AS
  SELECT auction, bidder, 0.908 * price AS price,
    CASE
      WHEN date_time / 3600000 % 24 BETWEEN 8 AND 18 THEN 'day'
      WHEN date_time / 3600000 % 24 NOT BETWEEN 7 AND 19 THEN 'night'
      ELSE 'other'
    END AS time_of_day,
    date_time, extra, LEN(extra) - LEN(REPLACE(extra, 'c', '')) AS c_count
  FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;
