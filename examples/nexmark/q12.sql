-- How many bids does a bidder make in every ten seconds of arrival?
CREATE TABLE q12 AS
  SELECT bidder, COUNT(*) AS bids, WINDOWSTART AS starts, WINDOWEND AS ends FROM arriving_bid
  WINDOW TUMBLING (SIZE 10 SECONDS) GROUP BY bidder;
