-- The auctions with the most bids in the last ten seconds, every two seconds.
CREATE TABLE q5 AS
  SELECT auction, WINDOWSTART AS starts, COUNT(*) AS bids FROM bid
  WINDOW HOPPING (SIZE 10 SECONDS, ADVANCE BY 2 SECONDS, GRACE PERIOD 4 SECONDS)
  GROUP BY auction
  QUALIFY RANK() OVER (PARTITION BY WINDOWSTART ORDER BY COUNT(*) DESC) = 1;
