-- The bids in one category, each with its auction.
CREATE STREAM q20 AS
  SELECT auction, bidder, price, channel, url, b.date_time AS bid_time, b.extra AS bid_extra,
    item_name, description, initial_bid, reserve, a.date_time AS opened, expires, seller, category,
    a.extra AS extra
  FROM bid b JOIN auction a WITHIN UNBOUNDED ON b.auction = a.id
  WHERE category = 10;
