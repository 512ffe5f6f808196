-- How many bids does a bidder make in each session?
CREATE TABLE q11 AS
  SELECT bidder, COUNT(*) AS bids, WINDOWSTART AS starts, WINDOWEND AS ends FROM bid
  WINDOW SESSION (10 SECONDS, GRACE PERIOD 4 SECONDS) GROUP BY bidder;
