-- The average winning price of each seller's last ten auctions.
CREATE TABLE q6 AS
  WITH sold AS (
    SELECT a.id AS id, seller, expires, MAX(price) AS final
    FROM auction a JOIN bid b WITHIN UNBOUNDED
      ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
    GROUP BY a.id, seller, expires
  )
  SELECT seller, AVG(final) AS average FROM (
    SELECT seller, final FROM sold
    QUALIFY ROW_NUMBER() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) <= 10
  ) GROUP BY seller;
