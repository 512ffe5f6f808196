-- The highest bids of every ten seconds.
CREATE TABLE q7 AS
  SELECT auction, price, bidder, date_time, extra FROM bid
  QUALIFY RANK() OVER (PARTITION BY date_time / 10000 ORDER BY price DESC) = 1;
