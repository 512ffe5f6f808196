-- The winning bid of each auction.
CREATE TABLE q9 AS
  SELECT a.id AS id, item_name, description, initial_bid, reserve, a.date_time AS opened, expires,
    seller, category, a.extra AS extra, bidder, price, b.date_time AS bid_time, b.extra AS bid_extra
  FROM auction a JOIN bid b WITHIN UNBOUNDED
    ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  QUALIFY ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY price DESC, b.date_time) = 1;
