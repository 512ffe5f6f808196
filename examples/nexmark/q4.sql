-- The average winning price in each category.
CREATE TABLE q4 AS
  SELECT category, AVG(final) AS average FROM (
    SELECT a.id AS id, category, MAX(price) AS final
    FROM auction a JOIN bid b WITHIN UNBOUNDED
      ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
    GROUP BY a.id, category
  ) GROUP BY category;
