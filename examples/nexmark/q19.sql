-- The ten highest bids on each auction.
CREATE TABLE q19 AS
  SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, date_time) AS place
  FROM bid QUALIFY place <= 10;
