-- Each bidder's last bid on each auction.
CREATE TABLE q18 AS
  SELECT * FROM bid
  QUALIFY ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) = 1;
