-- The people who began to sell in the same ten seconds in which they joined.
CREATE TABLE q8 AS
  SELECT p.id AS id, name, p.starts AS starts
  FROM (
    SELECT id, name, WINDOWSTART AS starts FROM person
    WINDOW TUMBLING (SIZE 10 SECONDS, GRACE PERIOD 4 SECONDS) GROUP BY id, name
  ) p JOIN (
    SELECT seller, WINDOWSTART AS starts FROM auction
    WINDOW TUMBLING (SIZE 10 SECONDS, GRACE PERIOD 4 SECONDS) GROUP BY seller
  ) a ON p.id = a.seller AND p.starts = a.starts;
