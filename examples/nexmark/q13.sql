-- Every bid, with a label from a small table.
CREATE STREAM q13 AS
  SELECT auction, bidder, price, date_time, label
  FROM bid JOIN side_input ON auction % 10000 = side_input.id;
